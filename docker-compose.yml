# docker compose up --detach --wait
# docker compose exec lshknn cat /data/api-key
name: lshknn

x-node: &node
  image: elasticsearch:9.5.6
  restart: unless-stopped
  networks: [cluster]
  ulimits:
    nofile: 65535
  healthcheck:
    test: [CMD, curl, --silent, --fail, "http://127.0.0.1:9200/_cluster/health?wait_for_status=yellow&timeout=5s"]
    interval: 10s
    timeout: 10s
    start_period: 180s

x-settings: &settings
  cluster.name: lshknn
  discovery.seed_hosts: es1,es2,es3
  cluster.initial_master_nodes: es1,es2,es3
  xpack.security.enabled: "false" # only the service shares their network
  xpack.ml.enabled: "false"
  # So that it starts on any host. With vm.max_map_count raised to 1048576, set ES_MMAP=true: searches are faster.
  node.store.allow_mmap: ${ES_MMAP:-false}
  ES_JAVA_OPTS: -Xms${ES_HEAP:-1g} -Xmx${ES_HEAP:-1g}

services:
  lshknn:
    build:
      context: .
      dockerfile: docker/Dockerfile
    restart: unless-stopped
    stop_grace_period: 60s # for the requests in flight
    environment:
      LSHKNN_STORE: elasticsearch+http://es1:9200,es2:9200,es3:9200
    ports: ["127.0.0.1:${LSHKNN_PORT:-8000}:8000"]
    networks: [default, cluster]
    volumes: ["lshknn:/data"]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    depends_on:
      es1: { condition: service_healthy }
      es2: { condition: service_healthy }
      es3: { condition: service_healthy }
  es1:
    <<: *node
    environment: { <<: *settings, node.name: es1 }
    volumes: ["es1:/usr/share/elasticsearch/data"]
  es2:
    <<: *node
    environment: { <<: *settings, node.name: es2 }
    volumes: ["es2:/usr/share/elasticsearch/data"]
  es3:
    <<: *node
    environment: { <<: *settings, node.name: es3 }
    volumes: ["es3:/usr/share/elasticsearch/data"]

networks:
  cluster:
    internal: true

volumes:
  lshknn:
  es1:
  es2:
  es3:
