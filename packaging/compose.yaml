# Three nodes on one host, to try a cluster. See docs/installing.md.
name: duemq

x-node: &node
  build: ..
  restart: unless-stopped
  secrets: [cluster-secret]
  environment:
    DUEMQ_CLUSTER_LISTEN: 0.0.0.0:25672
    DUEMQ_PEERS: 1=node1:25672,2=node2:25672,3=node3:25672
    DUEMQ_CLUSTER_SECRET_FILE: /run/secrets/cluster-secret
    DUEMQ_ADMIN_USER: admin
    DUEMQ_ADMIN_PASSWORD: ${DUEMQ_ADMIN_PASSWORD:?choose a password for the user admin}

services:
  node1:
    <<: *node
    command: [serve, --node-id, "1"]
    ports: ["127.0.0.1:5672:5672", "127.0.0.1:15672:15672"]
    volumes: ["node1:/var/lib/duemq"]
  node2:
    <<: *node
    command: [serve, --node-id, "2"]
    ports: ["127.0.0.1:5673:5672", "127.0.0.1:15673:15672"]
    volumes: ["node2:/var/lib/duemq"]
  node3:
    <<: *node
    command: [serve, --node-id, "3"]
    ports: ["127.0.0.1:5674:5672", "127.0.0.1:15674:15672"]
    volumes: ["node3:/var/lib/duemq"]

secrets:
  cluster-secret:
    environment: DUEMQ_CLUSTER_SECRET

volumes:
  node1:
  node2:
  node3:
