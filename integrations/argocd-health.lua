-- Argo CD's health check for DistributedLock and LockBackend; see docs/monitoring.md.
-- A held lock is healthy. It uses no Lua libraries, which Argo CD withholds by default.
local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local ready, blocked = conditions.Ready, conditions.Blocked or {}

if ready == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the Lockstile operator" }
elseif ready.status ~= "True" then
  return { status = "Degraded", message = ready.message }
elseif blocked.status ~= "True" or blocked.reason == "HeldElsewhere" then
  return { status = "Healthy", message = blocked.message or ready.message }
elseif blocked.reason == "Recovering" or blocked.reason == "HolderTerminating" then
  return { status = "Progressing", message = blocked.message }
end
return { status = "Degraded", message = blocked.message }
