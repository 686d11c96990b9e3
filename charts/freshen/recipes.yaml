# The recipes that ship with freshen. The chart's `reloadRecipes` takes them by name.

- name: nginx
  check: [nginx, -t]
  exec: [nginx, -s, reload]

# As in the official image, HAProxy is process 1, runs in master-worker mode, and reads this file.
- name: haproxy
  check: [haproxy, -c, -f, /usr/local/etc/haproxy/haproxy.cfg]
  exec: [sh, -c, kill -s USR2 1]

# Prometheus needs --web.enable-lifecycle. It checks the files itself, and answers 500 if one is bad.
- name: prometheus
  http: {port: 9090, path: /-/reload, method: POST}

# The program has to be process 1 of its container, which it is not under shareProcessNamespace.
- name: sighup
  exec: [sh, -c, kill -s HUP 1]

# The program watches its own files, so it is enough that they arrive.
- name: files
