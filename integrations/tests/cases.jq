# Turns seen.jsonl into a Lua table, and adds cases that are edits of those.
# seen.jsonl has workloads as Kubernetes' controllers and freshen wrote them, cut down to the fields that matter.

def lua:
  if type == "object" then "{" + ([to_entries[] | "[\(.key | tojson)]=\(.value | lua)"] | join(",")) + "}"
  elif type == "array" then "{" + (map(lua) | join(",")) + "}"
  elif . == null then "nil"
  else tojson end;

def record: .object.metadata.annotations["freshen.dev/record"];
def edit_record(f): record |= (fromjson | f | tojson);
def sorted: walk(if type == "object" then to_entries | sort_by(.key) | from_entries else . end);
def expect($name; $want): .name = $name | .want = $want;
def golden($sample): record = ($sample | tojson) | .object.metadata.uid = $sample.uid;

INDEX(.name) as $seen
| "a \"hold\":{\"reason\":\"Halted\"}, \"failure\":{ and 100% \\" as $quote
| . + [
  # freshen sorts the fields once a later release has added one.
  (.[] | select(record) | .name += ", with unknown fields" | edit_record(
    .later = 1
    | if .hold then (.hold.before, .hold.when) = {reason: "Invalid", list: ["}"]} else . end
    | sorted)),

  ($seen.window | edit_record(.hold.message = $quote)
    | expect("a message that quotes a hold"; "Progressing: freshen: Window: " + $quote)),
  ($seen.window | edit_record(.hold = {reason: "Later", message: "why"})
    | expect("a reason of a later release"; "Progressing: freshen: Later: why")),
  ($seen.window | .object.spec.paused = true | expect("a paused Deployment"; "Suspended: Deployment is paused")),
  ($seen.fresh | edit_record(.history = [{detail: $quote}]) | .name = "a history that quotes a hold"),
  ($seen.fresh | record |= .[:80] + "\"hold\":{\"reason\":\"Hal\\" | .name = "a damaged record"),
  ($seen.rolledBack | .object.metadata.uid = "another" | expect("another workload's record"; "Healthy")),
  ($seen.baking | edit_record(.restart.from = {}) | expect("a bake that was undone"; "Healthy")),
  ($seen.failed | edit_record(del(.hold) | .restart.failure.cause = "why")
    | expect("a failure without a hold"; "Degraded: freshen: RolloutFailed: why")),
  ($seen.failed | edit_record(.hold = {reason: "ReloadFailed", message: "why"})
    | expect("a failed reload"; "Degraded: freshen: ReloadFailed: why")),
  ($seen.untracked | .object.status.conditions = [{type: "Progressing", reason: "ProgressDeadlineExceeded"}]
    | expect("a progress deadline"; "Degraded: Deployment \"untracked\" exceeded its progress deadline")),

  # freshen's own tests hold these two to the present format.
  ($seen.fresh | golden($held[0]) | expect("record-v1.json"; "Degraded: freshen: Undone: " + $held[0].hold.message)),
  ($seen.fresh | golden($baked[0])
    | expect("record-v1-stages.json"; "Progressing: freshen: Pending: a change has not reached the pods yet"))
]
| "return " + lua
