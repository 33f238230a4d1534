# shellcheck shell=bash
# One Redis and one ZooKeeper on the control machine.

zookeeper_serves() { [[ $(echo srvr | timeout 3 /bin/busybox nc -w 2 "$HOST" 2181) == *Mode:* ]]; }

start_servers() {
  mkdir -p "$DIR"/{redis,zookeeper}
  daemon redis redis-server --bind "$HOST" 127.0.0.1 --protected-mode no --save "" --dir "$DIR/redis"
  printf '%s\n' tickTime=2000 clientPort=2181 "dataDir=$DIR/zookeeper" maxClientCnxns=0 \
    admin.enableServer=false '4lw.commands.whitelist=*' >"$DIR/zookeeper/zoo.cfg"
  daemon zookeeper java -Xmx512m -XX:+UseSerialGC -cp /usr/share/java/zookeeper.jar:/usr/share/java/slf4j-simple.jar \
    org.apache.zookeeper.server.ZooKeeperServerMain "$DIR/zookeeper/zoo.cfg"
  await Redis redis-cli -h "$HOST" ping
  await ZooKeeper zookeeper_serves
}

# Chart values that make backends of them.
backend_values() {
  cat <<YAML
backends:
  - name: redis
    redis: {url: "redis://$HOST:6379"}
    sharedKeys: [{prefix: shared/}]
  - name: zookeeper
    zookeeper: {servers: ["$HOST:2181"]}
    sharedKeys: [{prefix: shared/}, {prefix: /shared/}]
YAML
}
