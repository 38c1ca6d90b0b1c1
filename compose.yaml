# The daemon, a simulated drive and the console. They meet on Unix sockets in a shared volume, so
# they need no keys, and only the console opens a port, on the host's loopback.
name: sapper

x-sapper: &sapper
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  tmpfs: [/tmp]
  volumes:
    - link:/run/sapper
    - cache:/var/cache/sapper

x-client: &client
  <<: *sapper
  healthcheck:
    disable: true # the image's check asks about the daemon
  depends_on:
    daemon:
      condition: service_healthy

services:
  daemon:
    <<: *sapper
    restart: unless-stopped
    stop_grace_period: 20s
    volumes:
      - link:/run/sapper
      - cache:/var/cache/sapper
      - state:/var/lib/sapper

  simulator:
    <<: *client
    command: [simulate, --live, --length-m, "2000", --origin, "0,0"]
    network_mode: none

  console:
    <<: *client
    command: [console]
    restart: unless-stopped
    network_mode: host
    # A console that is up can say that the daemon is not.
    depends_on: [daemon]

volumes:
  link:
  cache:
  state:
