-- lua5.1 run.lua HEALTH CASES: runs the health check on each case, with only the globals that it should need.
local check, cases = assert(loadfile(arg[1])), dofile(arg[2])
assert(#cases > 0, "there are no cases")

local failures = 0
for _, case in ipairs(cases) do
  setfenv(check, { obj = case.object, string = string, ipairs = ipairs, tostring = tostring })
  local ran, health = pcall(check)
  local got = ran and health.status .. (health.message and ": " .. health.message or "") or health
  if got ~= case.want then
    failures = failures + 1
    io.stderr:write(case.name, "\n  want ", case.want, "\n  got  ", got, "\n")
  end
end
if failures > 0 then
  os.exit(1)
end
print("ok: the Argo CD health check judges " .. #cases .. " workloads")
