# Mooring for Cloud.dk. It needs a Secret with your API key and an SSH key:
#   kubectl -n kube-system create secret generic mooring-clouddk \
#     --from-file=CLOUDDK_API_KEY=./api-key --from-file=CLOUDDK_SSH_PRIVATE_KEY=./mooring-key
provider: clouddk
existingSecret: mooring-clouddk
