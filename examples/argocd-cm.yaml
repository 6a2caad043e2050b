# kubectl -n argocd patch configmap argocd-cm --patch-file examples/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  resource.customizations.health.mooring.dev_L4Balancer: |
    local status = obj.status or {}
    if status.observedGeneration ~= obj.metadata.generation then
      return {status = "Progressing", message = "Mooring has not seen this spec yet"}
    end

    local conditions = {}
    for _, condition in ipairs(status.conditions or {}) do
      conditions[condition.type] = condition
    end
    local function holds(name)
      return conditions[name] ~= nil and conditions[name].status == "True"
    end
    local function health(verdict, name)
      local condition = conditions[name] or {}
      local message = condition.message
      if message == nil or message == "" then
        message = condition.reason
      end
      return {status = verdict, message = message}
    end

    local reason = (conditions.Synced or {}).reason
    if holds("Stalled") then
      return health("Degraded", "Stalled")
    elseif reason == "CloudFailed" then
      return health("Degraded", "Synced")
    elseif reason == "HandedOver" then
      -- Its work is done, and it only waits to be pruned.
      return health("Healthy", "Synced")
    elseif reason == "Paused" then
      return health("Suspended", "Synced")
    elseif not holds("Ready") then
      return health("Progressing", "Ready")
    elseif holds("Degraded") then
      -- It serves. Failing here would hold back the sync wave that brings its pods.
      return health("Healthy", "Degraded")
    end
    return health("Healthy", "Ready")
