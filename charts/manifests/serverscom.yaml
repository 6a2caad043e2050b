# Mooring for servers.com. It needs a Secret with your API token:
#   kubectl -n kube-system create secret generic serverscom-token --from-file=token=./token
provider: serverscom
existingSecret: serverscom-token
