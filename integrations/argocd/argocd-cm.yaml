# Argo CD health checks that know about freshen. This is a patch for argocd-cm; docs/gitops.md explains it.
#
#   kubectl patch configmap argocd-cm -n argocd --type merge --patch-file integrations/argocd/argocd-cm.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: argocd-cm
data:
  # The script needs Lua's string library, which Argo CD loads only together with the other standard ones.
  resource.customizations.useOpenLibs.apps_Deployment: "true"
  resource.customizations.useOpenLibs.apps_StatefulSet: "true"
  resource.customizations.useOpenLibs.apps_DaemonSet: "true"
  resource.customizations.health.apps_Deployment: &health |
    local metadata, spec, status = obj.metadata, obj.spec or {}, obj.status or {}

    local function health(state, message, ...)
      return { status = state, message = message and string.format(message, ...) }
    end

    -- A script replaces Argo CD's own check, so these three give the results and messages of that check.
    local rollout = {}
    local is_observed = (metadata.generation or 0) <= (status.observedGeneration or 0)
    local strategy = spec.updateStrategy or {}

    function rollout.Deployment()
      local function waiting(what, ...)
        return health("Progressing", "Waiting for rollout to finish: " .. what, ...)
      end
      if spec.paused then
        return health("Suspended", "Deployment is paused")
      elseif not is_observed then
        return waiting("observed deployment generation less than desired generation")
      end
      for _, condition in ipairs(status.conditions or {}) do
        if condition.type == "Progressing" and condition.reason == "ProgressDeadlineExceeded" then
          return health("Degraded", 'Deployment "%s" exceeded its progress deadline', metadata.name)
        end
      end
      local all, updated, available = status.replicas or 0, status.updatedReplicas or 0, status.availableReplicas or 0
      if updated < (spec.replicas or 0) then
        return waiting("%d out of %d new replicas have been updated...", updated, spec.replicas)
      elseif all > updated then
        return waiting("%d old replicas are pending termination...", all - updated)
      elseif available < updated then
        return waiting("%d of %d updated replicas are available...", available, updated)
      end
      return health("Healthy")
    end

    function rollout.StatefulSet()
      local wanted, ready, updated = spec.replicas or 0, status.readyReplicas or 0, status.updatedReplicas or 0
      if not is_observed or (status.observedGeneration or 0) == 0 then
        return health("Progressing", "Waiting for statefulset spec update to be observed...")
      elseif ready < wanted then
        return health("Progressing", "Waiting for %d pods to be ready...", wanted - ready)
      elseif strategy.type == "RollingUpdate" and strategy.rollingUpdate then
        local partition = strategy.rollingUpdate.partition
        if partition and updated < wanted - partition then
          return health("Progressing",
            "Waiting for partitioned roll out to finish: %d out of %d new pods have been updated...",
            updated, wanted - partition)
        end
        return health("Healthy", "partitioned roll out complete: %d new pods have been updated...", updated)
      elseif strategy.type == "OnDelete" then
        return health("Healthy", "statefulset has %d ready pods", ready)
      elseif status.updateRevision ~= status.currentRevision then
        return health("Progressing", "waiting for statefulset rolling update to complete %d pods at revision %s...",
          updated, status.updateRevision or "")
      end
      return health("Healthy", "statefulset rolling update complete %d pods at revision %s...",
        status.currentReplicas or 0, status.currentRevision or "")
    end

    function rollout.DaemonSet()
      local function waiting(what, ...)
        return health("Progressing", 'Waiting for daemon set "%s" rollout to finish: ' .. what, metadata.name, ...)
      end
      local wanted, updated = status.desiredNumberScheduled or 0, status.updatedNumberScheduled or 0
      local available = status.numberAvailable or 0
      if not is_observed then
        return health("Progressing",
          "Waiting for rollout to finish: observed daemon set generation less than desired generation")
      elseif strategy.type == "OnDelete" then
        return health("Healthy", "daemon set %d out of %d new pods have been updated", updated, wanted)
      elseif updated < wanted then
        return waiting("%d out of %d new pods have been updated...", updated, wanted)
      elseif available < wanted then
        return waiting("%d of %d updated pods are available...", available, wanted)
      end
      return health("Healthy")
    end

    -- One of freshen's annotations, or "". One that was copied from another workload counts as none.
    local function annotation(name)
      local text = (metadata.annotations or {})["freshen.dev/" .. name] or ""
      return text:find('"uid":"' .. (metadata.uid or "") .. '"', 1, true) and text or ""
    end

    -- The JSON string that opens at `from`, and where it closes. freshen's messages have no control characters.
    local function read_string(text, from)
      local to = text:find('["\\]', from + 1)
      while to and text:sub(to, to) == "\\" do
        to = text:find('["\\]', to + 2)
      end
      to = to or #text
      return text:sub(from + 1, to - 1):gsub("\\(.)", "%1"), to
    end

    -- The members of the object `name` in freshen's compact JSON: the text of a string, and true for any other value.
    -- The search cannot match inside a message, where quotes are escaped, nor a ConfigMap's key, whose value is a
    -- string. Parsing the whole record, of up to 128 KiB, could take more than the second that Argo CD allows.
    local function object(text, name)
      local _, at = text:find('"' .. name .. '":{', 1, true)
      if not at then
        return nil
      end
      local members, depth, key = {}, 1, nil
      while depth > 0 do
        at = text:find('["{}]', at + 1)
        if not at then
          return nil
        end
        local mark = text:sub(at, at)
        if mark == '"' then
          local is_value = text:sub(at - 1, at - 1) == ":"
          local value
          value, at = read_string(text, at)
          if depth == 1 and text:sub(at + 1, at + 1) == ":" then
            key, members[value] = value, true
          elseif depth == 1 and key and is_value then
            members[key] = value
          end
        else
          depth = depth + (mark == "{" and 1 or -1)
        end
      end
      return members
    end

    -- Any other reason is Progressing, including one that a later release adds.
    local is_degraded = {
      Halted = true, Invalid = true, RolledBack = true, Undone = true,
      RolloutFailed = true, ReloadFailed = true, SourceMissing = true,
    }

    local function freshen()
      local function says(state, reason, message)
        return health(state, "freshen: %s: %s", tostring(reason), tostring(message))
      end
      local record = annotation("record")
      if record == "" then
        return nil
      end
      local hold, failure, bake = object(record, "hold"), object(record, "failure"), object(record, "bake")
      -- The bake of a restart that was undone never ends.
      local was_undone = record:find('"from":{}', 1, true)
      if hold and is_degraded[hold.reason] then
        return says("Degraded", hold.reason, hold.message)
      elseif failure then
        return says("Degraded", "RolloutFailed", failure.cause)
      elseif hold then
        return says("Progressing", hold.reason, hold.message)
      elseif record:find('"pending":{', 1, true) then
        return says("Progressing", "Pending", "a change has not reached the pods yet")
      elseif annotation("progress"):find('"by":"operator"', 1, true) then
        return says("Progressing", "Restarting", "the pods are being replaced or reloaded one by one")
      elseif bake and bake.seconds and bake.start and not bake.passed and not was_undone then
        return says("Progressing", "Baking", "the new pods have yet to stay healthy for the bake time")
      end
      return nil
    end

    local own, change = rollout[obj.kind](), freshen()
    if change and (change.status == "Degraded" or own.status == "Healthy" or own.status == "Progressing") then
      return change
    end
    return own
  resource.customizations.health.apps_StatefulSet: *health
  resource.customizations.health.apps_DaemonSet: *health
