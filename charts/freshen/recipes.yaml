# The recipes that ship with freshen. The chart's `reloadRecipes` takes them by name.

- name: nginx
  check: [nginx, -t]
  exec: [nginx, -s, reload]

# As in the official image, HAProxy is process 1, runs in master-worker mode, and reads this file.
- name: haproxy
  check: [haproxy, -c, -f, /usr/local/etc/haproxy/haproxy.cfg]
  exec: [sh, -c, 'read -r name </proc/1/comm; test "$name" != pause || exit 127; kill -s USR2 1']

# Prometheus needs --web.enable-lifecycle. It checks the files itself, and answers 500 if one is bad.
- name: prometheus
  http: {port: 9090, path: /-/reload, method: POST}

# Under shareProcessNamespace, process 1 is the pause container, which would ignore the signal. This recipe and
# haproxy then exit 127, so that a restart takes the place of the reload.
- name: sighup
  exec: [sh, -c, 'read -r name </proc/1/comm; test "$name" != pause || exit 127; kill -s HUP 1']

# The program watches its own files, so it is enough that they arrive.
- name: files
