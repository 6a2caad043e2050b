# false installs nothing. A parent chart can name it as `condition: mooring.enabled`.
enabled: true
# Of a parent chart's global values, two are read:
#   imageRegistry     replaces the registry of the chart's own image, unless image.repository is set
#   imagePullSecrets  names, or {name: ...}, which are added to imagePullSecrets
global: {}

# Required: serverscom, clouddk or hosts.
provider: ""
# Required: a Secret in the release's namespace. It is mounted as files, so it can be rotated.
# servers.com needs the key `token`. Cloud.dk needs CLOUDDK_API_KEY and CLOUDDK_SSH_PRIVATE_KEY.
# hosts needs `ssh-privatekey`, and reads `known_hosts` if it is there.
existingSecret: ""

image:
  # If empty: the image of the release that the chart came with. A chart from a checkout has
  # only the name `mooring`, so build an image and name it here.
  repository: ""
  # The chart's appVersion, if empty.
  tag: ""
  # sha256:..., used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Empty: Mooring is the cluster's cloud controller manager, as a DaemonSet on the control plane.
# Set: it serves only Services of this class and leaves nodes alone, as a Deployment.
loadBalancerClass: ""
# true: it serves the Services that have no class, and leaves nodes alone, as a Deployment. This is
# for a cluster whose nodes need no cloud controller manager, or have one that makes no balancers.
servicesOnly: false
# Of the Deployment.
replicas: 2

# Part of the default names of balancers. When replacing another CCM, use its --cluster-name.
clusterName: kubernetes
# The ID of an old cluster, whose balancers this one inherits.
inheritFrom: ""
# Namespaces that may use nodePort and targets listeners, and adopt balancers; "*" for all.
trustedNamespaces: []
# Delete or Retain.
defaultDeletionPolicy: Delete
# How long a delete waits for another object of the namespace to adopt the balancer. 0s for not at all.
deletionGrace: 15s
# A namespace that has more retained balancers than this gets no new one. null for no limit.
maxRetained: null
# On hosts: how long the address of a deleted balancer is kept for its owner.
addressReservation: 1h
# For balancers that do not set these, in place of the provider's defaults. For example:
#   connectionLimit: 20000
#   timeouts: {client: 1h, server: 1h}
#   healthCheck: {interval: 3s, timeout: 5s, healthyThreshold: 2, unhealthyThreshold: 3}
balancerDefaults: {}
# The highest connection limit that a balancer can have. null: 100000 on hosts, else the provider's.
maxConnectionLimit: null
# As for --controllers, such as ["*", "-cloud-node-lifecycle"]. Not with a class or servicesOnly.
controllers: []
# The most Nodes that are deleted in 10 minutes.
maxNodeDeletions: 5
# The percentage of a metered API's request limit that background checks may use.
sweepShare: 10

serverscom:
  # The Secret's key that holds the token.
  tokenKey: token
  baseURL: ""
  # Where balancers go when they name no location.
  defaultLocationID: ""
# One left empty is read from the Secret, if that has a key named as in the comment.
clouddk:
  apiEndpoint: ""      # CLOUDDK_API_ENDPOINT
  defaultLocation: ""  # CLOUDDK_DEFAULT_LOCATION
  template: ""         # CLOUDDK_TEMPLATE
  package: ""          # CLOUDDK_PACKAGE
hosts:
  # Each as [USER@]ADDRESS[:PORT].
  machines: []
  # CIDRs, and ranges as FIRST-LAST. They are the pool `default`.
  pools: []
  # Named pools, beside that one or in its place. Only name and addresses are required.
  #   - name: public
  #     addresses: [203.0.113.16/28]
  #     interface: eth1      # by default, the one whose subnet has the address
  #     namespaces: [edge]   # by default, all
  #     autoAssign: false    # only for balancers that ask for the pool, or for one of its addresses
  addressPools: []
  # Where the addresses of `pools` go, and others that are in no subnet of a machine.
  # If empty: the interface whose subnet has the address, or else the one with the machine's address.
  interface: ""
  # The VRRP router ID, which no other keepalived on the machines may have.
  routerID: 77
  # What is gone for good: addresses of unlisted hosts, and IDs of clusters that shared the hosts.
  forget: []
  # Ask the network whether an address is in use before a balancer gets it. Turn it off under proxy ARP.
  probe: true

# The API server's own address, for when the `kubernetes` Service does not work before Mooring has
# run. The host must be in the API server's certificate.
apiServer:
  host: ""
  port: 6443

leaderElection:
  # If empty, cloud-controller-manager, or a name made from the class, or mooring-services.
  leaseName: ""
  leaseNamespace: kube-system
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

logging:
  # text or json.
  format: text
  # 4 adds each cloud request, and 6 each request to Kubernetes.
  verbosity: 0
tracing:
  # An OTLP/HTTP collector, such as http://10.96.0.40:4318.
  endpoint: ""

# Probes and metrics, over plain HTTP with no authentication.
listen:
  # 127.0.0.1, 0.0.0.0 or "::". If empty: 127.0.0.1 for a DaemonSet with no PodMonitor, else 0.0.0.0.
  address: ""
  port: 10268
# These two need the Prometheus Operator.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for the dashboard sidecar of Grafana's chart, labelled grafana_dashboard: "1".
grafanaDashboard:
  enabled: false
  # If empty: the release's.
  namespace: ""
  labels: {}
  annotations: {}

# `helm upgrade` upgrades the CRD, and `helm uninstall` keeps it.
crd:
  install: true

# `kubectl apply` warns of a bad or unknown annotation on a Service. Nothing is ever refused.
# It is left out before Kubernetes 1.30.
admissionPolicy:
  enabled: true

extraArgs: []
# A variable here replaces the chart's own of that name, its _FILE form, and its flag.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
podLabels: {}
podAnnotations: {}
priorityClassName: system-cluster-critical
resources:
  requests:
    cpu: 10m
    memory: 64Mi
# If empty: Default (the node's resolver) for the DaemonSet, and ClusterFirst for the Deployment.
dnsPolicy: ""
nodeSelector: {}
# Replaces the default: control plane nodes for the DaemonSet, separate nodes for the Deployment.
affinity: {}
# Added to those that the DaemonSet needs on a new cluster.
tolerations: []
