# Set the variables below in deploy/.env, and put a proxy that ends TLS in front of port 8000.
name: voice-server

services:
  voice:
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    stop_grace_period: 11m # longer than drain_seconds
    # Docker's own forwarding would hide each caller's address, and cost a process for each UDP port.
    network_mode: host
    environment:
      VOICE_SERVER_HOST: 127.0.0.1
      VOICE_SERVER_API_KEY: ${API_KEY:?make one with openssl rand -hex 32}
      VOICE_SERVER_PUBLIC_URL: ${PUBLIC_URL:?such as https://voice.example.com}
      VOICE_SERVER_PUBLIC_ADDRESS: ${PUBLIC_ADDRESS:?the public IP address of this machine}
      VOICE_SERVER_TURN_URL: turn:${PUBLIC_ADDRESS}:3478,turn:${PUBLIC_ADDRESS}:3478?transport=tcp
      VOICE_SERVER_TURN_SECRET: ${TURN_SECRET:?make one with openssl rand -hex 32}
    volumes:
      - ${AGENT_FOLDER:?the folder that holds agent.py}:/agent:ro
      - data:/data
      - models:/models

  turn:
    image: coturn/coturn:4.6
    restart: unless-stopped
    network_mode: host
    command: ["-c", "/etc/turnserver.conf"]
    configs:
      - { source: turn, target: /etc/turnserver.conf }

configs:
  turn:
    # It relays to this machine alone, so it is no way into the network behind it.
    content: |
      use-auth-secret
      static-auth-secret=${TURN_SECRET}
      realm=voice-server
      external-ip=${PUBLIC_ADDRESS}
      min-port=41000
      max-port=41399
      denied-peer-ip=0.0.0.0-255.255.255.255
      denied-peer-ip=::-ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff
      allowed-peer-ip=${PUBLIC_ADDRESS}
      allowed-peer-ip=${PRIVATE_ADDRESS:-${PUBLIC_ADDRESS}}
      no-tcp-relay
      no-cli
      no-tls
      no-dtls
      log-file=stdout

volumes:
  data:
  models:
