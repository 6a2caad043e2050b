# Mooring for your own machines. It leaves the nodes alone. It needs a Secret with an SSH key, and
# a ConfigMap that lists the machines and the address pools:
#   kubectl -n kube-system create secret generic mooring-hosts \
#     --from-file=ssh-privatekey=mooring-key --from-file=known_hosts
#   kubectl -n kube-system create configmap mooring-hosts \
#     --from-literal=machines=192.0.2.2,192.0.2.3 --from-literal=pools=192.0.2.16-192.0.2.31
# For named pools, add --from-file=addressPools=pools.yaml, with or without the key pools.
provider: hosts
existingSecret: mooring-hosts
servicesOnly: true
extraEnv:
  - name: MOORING_HOSTS_MACHINES
    valueFrom: {configMapKeyRef: {name: mooring-hosts, key: machines}}
  - name: MOORING_HOSTS_POOLS
    valueFrom: {configMapKeyRef: {name: mooring-hosts, key: pools, optional: true}}
  - name: MOORING_HOSTS_ADDRESS_POOLS
    valueFrom: {configMapKeyRef: {name: mooring-hosts, key: addressPools, optional: true}}
