apiVersion: v2
name: mooring
description: A Kubernetes cloud controller manager for servers.com, Cloud.dk and your own HAProxy machines
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [cloud-controller-manager, load-balancer]
annotations:
  # The default of image.repository. `make dist` sets it.
  mooring.dev/image: mooring
