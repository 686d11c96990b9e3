# shellcheck shell=bash
# Real programs in pods, for the test and the benchmark of reloading. Source it after scripts/e2e-common.sh.
# shellcheck disable=SC2154 # That file sets these.

# The third argument names the repository of scripts/image-programs.sh.
programs=$app_image

# put configmap|secret NAME FILE CONTENT [FILE CONTENT]: creates the source, or gives it these files in one write.
put() {
  local source=("$1") files=(--from-literal "$3=$4")
  if [[ $1 == secret ]]; then source+=(generic); fi
  if (($# > 4)); then files+=(--from-literal "$5=$6"); fi
  kubectl create "${source[@]}" "$2" "${files[@]}" --dry-run=client --output yaml |
    kubectl -n "$app" apply --server-side --filename - >/dev/null
}

# deploy NAME RECIPE REPLICAS TAG DIRECTORY COMMAND [PORT]: mounts the ConfigMap and the Secret of its name in that directory.
# With no recipe, freshen leaves it alone.
deploy() {
  kubectl -n "$app" create --filename - >/dev/null <<YAML
apiVersion: apps/v1
kind: Deployment
metadata:
  name: $1
  annotations: {${2:+freshen.dev/auto: \"true\", freshen.dev/reload: $2}}
spec:
  replicas: $3
  selector: {matchLabels: {app: $1}}
  template:
    metadata: {labels: {app: $1}}
    spec:
      terminationGracePeriodSeconds: 1
      securityContext: {runAsNonRoot: true, runAsUser: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: main
          image: $programs:$4
          imagePullPolicy: IfNotPresent
          command: $6
          readinessProbe: {tcpSocket: {port: ${7:-8080}}, periodSeconds: 1, timeoutSeconds: 10}
          volumeMounts: [{name: files, mountPath: $5}, {name: tmp, mountPath: /tmp}]
          securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: files, projected: {sources: [configMap: {name: $1}, secret: {name: $1, optional: true}]}}
YAML
}

# nginx_conf TEXT [DIRECTIVES]: nginx answers / with the text that it has loaded, and /nginx.conf with the file on its disk.
nginx_conf() {
  cat <<CONF
daemon off;
pid /tmp/nginx.pid;
error_log stderr notice;
events {}
http {
  access_log off;
  client_header_timeout 10m;
  $(printf '%s_temp_path /tmp; ' client_body proxy fastcgi uwsgi scgi)
  server {
    listen 8080;
    root /etc/nginx;
    location = / { return 200 "$1\n"; }
    ${2:-}
  }
}
CONF
}

# set_nginx NAME TEXT [DIRECTIVES]
set_nginx() { put configmap "$1" nginx.conf "$(nginx_conf "${@:2}")"; }

# deploy_nginx NAME RECIPE REPLICAS
deploy_nginx() { deploy "$@" servers /etc/nginx '[nginx]'; }

pods_of() { kubectl -n "$app" get pods --selector "app=$1" --output 'jsonpath={.items[*].metadata.name}'; }

all_are_ready() { kubectl -n "$app" wait deployments --all --for condition=Available --timeout 2m >/dev/null; }

# forward POD PORT: sets address to a local one that leads there, and adds the process to those that the caller has to end.
forward() {
  local lines
  exec {lines}< <(exec .tools/bin/kubectl --context "$context" -n "$app" port-forward --address 127.0.0.1 "$1" ":$2")
  background+=($!)
  # shellcheck disable=SC2034 # The caller uses it.
  read -r _ _ address _ <&"$lines"
  # kubectl prints a line for each connection, and would stop at a full pipe.
  cat <&"$lines" >/dev/null &
}
