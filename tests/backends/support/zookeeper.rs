use std::process::Command;
use std::time::Duration;

use lockstile::api::{Algorithm, LockBackendSpec, ZooKeeperSpec};
use lockstile::backend::Credentials;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use zookeeper_client::{Acls, Client, CreateMode};

use super::caller::Service;
use super::eventually;
use super::process::{Process, free_port};

/// What the servers cut every session down to.
pub const SESSION: Duration = Duration::from_secs(6);

pub struct ZooKeeper {
    pub process: Process,
    pub port: u16,
}

impl ZooKeeper {
    pub async fn start() -> Self {
        let server = Self::launch("", &[]);
        server.ready().await;
        server
    }

    pub fn launch(config: &str, files: &[(&str, &str)]) -> Self {
        let port = free_port();
        let config = format!(
            "dataDir=./data\nclientPort={port}\nclientPortAddress=127.0.0.1\ntickTime=500\ninitLimit=40\n\
             syncLimit=10\nmaxSessionTimeout={}\nmaxClientCnxns=0\nforceSync=no\npreAllocSize=1024\n\
             digest.enabled=false\nadmin.enableServer=false\n4lw.commands.whitelist=*\n{config}\n",
            SESSION.as_millis()
        );
        let mut command = Command::new("java");
        command.args(["-Xmx256m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData"]);
        command.args(["-Dzookeeper.jmx.log4j.disable=true", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]);
        let jars = ["zookeeper", "slf4j-simple", "netty-codec", "netty-resolver"];
        command.args(["-cp", &jars.map(|jar| format!("/usr/share/java/{jar}.jar")).join(":")]);
        command.args(["org.apache.zookeeper.server.quorum.QuorumPeerMain", "./zoo.cfg"]);
        Self { process: Process::start(command, &[files, &[("zoo.cfg", &config)]].concat()), port }
    }

    pub async fn ready(&self) {
        eventually("ZooKeeper serves", async || self.ask("srvr").await.contains("Mode: ")).await;
    }

    /// Sends a four-letter command. Gives nothing if the server is down.
    pub async fn ask(&self, command: &str) -> String {
        let mut answer = String::new();
        let exchange = async {
            let mut stream = TcpStream::connect(self.address()).await?;
            stream.write_all(command.as_bytes()).await?;
            stream.read_to_string(&mut answer).await
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), exchange).await;
        answer
    }

    pub async fn metric(&self, name: &str) -> u64 {
        let metrics = self.ask("mntr").await;
        metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// Restarts with the sequence counters of these nodes' parents at `counter`. The log is a header and
    /// then entries of checksum, length, body and one byte; a creation's body ends with that counter.
    pub async fn set_counters(&mut self, created: &[String], counter: i32) {
        self.process.kill();
        let path = self.process.path("data/version-2/log.1");
        let mut log = std::fs::read(&path).unwrap();
        let mut rest = &mut log[16..];
        while let length @ 1.. = u32::from_be_bytes(rest[8..12].try_into().unwrap()) as usize {
            let (entry, after) = rest.split_at_mut(12 + length + 1);
            let (header, body) = entry[..12 + length].split_at_mut(12);
            if created.iter().any(|path| body.windows(path.len()).any(|bytes| bytes == path.as_bytes())) {
                body[length - 4..].copy_from_slice(&counter.to_be_bytes());
                header[..8].copy_from_slice(&u64::from(adler2::adler32_slice(body)).to_be_bytes());
            }
            rest = after;
        }
        std::fs::write(path, log).unwrap();
        self.process.restart();
        self.ready().await;
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn service(&self) -> Service {
        service(ZooKeeperSpec { servers: vec![self.address()], chroot: None })
    }

    /// An outside client.
    pub async fn client(&self) -> Client {
        Client::connect(&self.address()).await.unwrap()
    }
}

pub fn service(zookeeper: ZooKeeperSpec) -> Service {
    let spec = LockBackendSpec { zookeeper: Some(zookeeper), ..LockBackendSpec::default() };
    Service { spec, credentials: Credentials::default(), algorithm: Algorithm::Sequential }
}

/// Makes the parents too, and returns the new node's path.
pub async fn create(client: &Client, path: &str, data: &str, mode: CreateMode) -> String {
    let parent = path.rsplit_once('/').unwrap().0;
    if !parent.is_empty() {
        client.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await.unwrap();
    }
    let (_, sequence) =
        client.create(path, data.as_bytes(), &mode.with_acls(Acls::anyone_all())).await.unwrap();
    if sequence.into_i64() < 0 { path.into() } else { format!("{path}{sequence}") }
}

pub async fn children(client: &Client, path: &str) -> Vec<String> {
    let mut names = client.list_children(path).await.unwrap();
    names.sort();
    names
}
