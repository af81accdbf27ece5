# Three nodes on one host, which survive the loss of a container and not that of the host. In this directory:
#   dolmen certs nodes,node1,node2,node3 && mv certs/ca.key . && sudo chown -R 7460 certs
#   docker compose up --detach --build
#   docker compose exec node1 dolmen cluster init --new
x-node: &node
  build: {context: .., dockerfile: deploy/Dockerfile}
  restart: unless-stopped
  stop_grace_period: 45s

x-environment: &environment
  DOLMEN_CLUSTER_SECRET_FILE: /etc/dolmen/secret
  DOLMEN_TLS_CERT: /etc/dolmen/nodes.pem
  DOLMEN_TLS_KEY: /etc/dolmen/nodes.key
  DOLMEN_TLS_CA: /etc/dolmen/ca.pem
  DOLMEN_ENDPOINTS: node1:7460,node2:7460,node3:7460

services:
  node1:
    <<: *node
    environment:
      <<: *environment
      DOLMEN_ADVERTISE: node1:7500
    volumes: ["node1:/var/lib/dolmen", "./certs:/etc/dolmen:ro"]
  node2:
    <<: *node
    environment:
      <<: *environment
      DOLMEN_ADVERTISE: node2:7500
    volumes: ["node2:/var/lib/dolmen", "./certs:/etc/dolmen:ro"]
  node3:
    <<: *node
    environment:
      <<: *environment
      DOLMEN_ADVERTISE: node3:7500
    volumes: ["node3:/var/lib/dolmen", "./certs:/etc/dolmen:ro"]

volumes: {node1: {}, node2: {}, node3: {}}
