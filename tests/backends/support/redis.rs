use std::process::Command;

use lockstile::api::{Algorithm, LockBackendSpec, RedisSpec};
use lockstile::backend::Credentials;
use redis::{FromRedisValue, InfoDict, RedisResult};

use super::caller::{PASSWORD, Service};
use super::eventually;
use super::process::{Process, free_port};

pub struct Redis {
    pub process: Process,
    pub port: u16,
}

impl Redis {
    pub async fn start(config: &str) -> Self {
        Self::launch(&["redis-server", "redis.conf"], config, &[]).await
    }

    pub async fn launch(words: &[&str], config: &str, files: &[(&str, &str)]) -> Self {
        let port = free_port();
        let config =
            format!("bind 127.0.0.1\nport {port}\nsave \"\"\nrepl-diskless-sync-delay 0\n{config}\n");
        let mut command = Command::new(words[0]);
        command.args(&words[1..]);
        let process = Process::start(command, &[files, &[("redis.conf", &config)]].concat());
        let redis = Self { process, port };
        redis.ready().await;
        redis
    }

    pub async fn ready(&self) {
        let answers = || self.try_run::<()>(&["PING"]).err().is_none_or(|error| !error.is_io_error());
        eventually("Redis answers", async || answers()).await;
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn service(&self) -> Service {
        service(RedisSpec { url: Some(format!("redis://{}", self.address())), ..RedisSpec::default() })
    }

    pub fn try_run<T: FromRedisValue>(&self, words: &[&str]) -> RedisResult<T> {
        let mut connection = redis::Client::open(("127.0.0.1", self.port))?.get_connection()?;
        redis::cmd(words[0]).arg(&words[1..]).query(&mut connection)
    }

    /// As the default user.
    pub fn ask<T: FromRedisValue>(&self, words: &[&str]) -> T {
        self.try_run(words).unwrap_or_else(|error| panic!("{words:?}: {error}"))
    }

    pub fn run(&self, line: &str) {
        self.ask(&line.split(' ').collect::<Vec<_>>())
    }

    /// Makes the user `lockstile`, with the manual's ACL and its additions for these set-ups.
    pub fn add_user(&self, setups: &[&str]) {
        let (password, rules) = (format!(">{PASSWORD}"), least_acl(setups));
        let start = ["ACL", "SETUSER", "lockstile", "reset", "on", &password];
        self.ask(&start.into_iter().chain(rules.iter().map(String::as_str)).collect::<Vec<_>>())
    }

    pub fn info(&self, field: &str) -> String {
        self.ask::<InfoDict>(&["INFO"]).get(field).unwrap_or_default()
    }
}

pub fn service(redis: RedisSpec) -> Service {
    let spec = LockBackendSpec { redis: Some(redis), ..LockBackendSpec::default() };
    Service { spec, credentials: Credentials::default(), algorithm: Algorithm::Queue }
}

pub fn least_acl(setups: &[&str]) -> Vec<String> {
    let manual = include_str!("../../../docs/backends.md");
    let between = |start: &str, end| manual.split_once(start).unwrap().1.split_once(end).unwrap().0;
    let additions = setups.iter().map(|setup| between(&format!("| {setup} | `+"), "`"));
    let rules =
        additions.fold(between(">PASSWORD", "```").to_owned(), |rules, more| format!("{rules} +{more}"));
    rules.split_whitespace().map(|rule| rule.replace('\\', "")).collect()
}
