# Keys spread over several Mayfly servers, by twemproxy. See docs/replication.md.
#
#     nutcracker --conf-file configs/twemproxy.yml --stats-addr 127.0.0.1
mayfly:
  listen: 127.0.0.1:22121
  redis: true
  # redis_auth: a-long-random-password
  hash: murmur
  distribution: ketama
  # Keys with the same text in braces share a server, as a script's keys must.
  hash_tag: "{}"
  timeout: 2000
  # A server that came back after being ejected would serve values that were replaced elsewhere.
  auto_eject_hosts: false
  # Keys follow the names, so a server can change its address.
  servers:
    - 192.0.2.10:6379:1 first
    - 192.0.2.11:6379:1 second
