# k9s plugins for freshen. They need `freshen` and `sh` on PATH; docs/gitops.md lists the keys.
#
#   mkdir -p ~/.config/k9s/plugins && cp integrations/k9s/freshen.yaml ~/.config/k9s/plugins/
#
# k9s fills in the upper-case variables. They reach the script as arguments, so the shell never interprets them.
plugins:
  freshen-explain:
    shortCut: Shift-E
    description: Freshen explain
    scopes: &scopes [deployments, statefulsets, daemonsets, replicasets, cronjobs, jobs, rollouts, pods, configmaps, secrets]
    command: sh
    args:
      - -c
      # Only explain and history follow a pod to its workload, so the others ask explain for it.
      - &script |
        export KUBECONFIG="$4" FRESHEN_CONTEXT="$3" FRESHEN_NAMESPACE="$2"
        target=$1
        case $0:$1 in
          explain:* | history:*) ;;
          *:pods/*) target=$(freshen explain "$1" -o yaml | sed -n 's/^  kind: //p; s/^  name: //p' | tr -d "'\"" | paste -sd/ -) ;;
        esac
        [ -z "$target" ] || freshen "$0" "$target"
        printf '\nPress Enter to return to k9s. '
        read -r _
      - explain
      - $RESOURCE_NAME/$NAME
      - $NAMESPACE
      - $CONTEXT
      - $KUBECONFIG
  freshen-history:
    shortCut: Shift-H
    description: Freshen history
    scopes: *scopes
    command: sh
    args: [-c, *script, history, $RESOURCE_NAME/$NAME, $NAMESPACE, $CONTEXT, $KUBECONFIG]
  freshen-diff:
    shortCut: Shift-W
    description: Freshen diff
    scopes: *scopes
    command: sh
    args: [-c, *script, diff, $RESOURCE_NAME/$NAME, $NAMESPACE, $CONTEXT, $KUBECONFIG]
  freshen-approve:
    shortCut: Shift-Y
    description: Freshen approve
    scopes: *scopes
    confirm: true
    dangerous: true
    command: sh
    args: [-c, *script, approve, $RESOURCE_NAME/$NAME, $NAMESPACE, $CONTEXT, $KUBECONFIG]
  freshen-rollback:
    shortCut: Shift-B
    description: Freshen rollback
    scopes: *scopes
    confirm: true
    dangerous: true
    command: sh
    args: [-c, *script, rollback, $RESOURCE_NAME/$NAME, $NAMESPACE, $CONTEXT, $KUBECONFIG]
  freshen-restart:
    shortCut: Shift-G
    description: Freshen restart
    scopes: *scopes
    confirm: true
    dangerous: true
    command: sh
    args: [-c, *script, restart, $RESOURCE_NAME/$NAME, $NAMESPACE, $CONTEXT, $KUBECONFIG]
