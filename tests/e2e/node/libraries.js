// node libraries.js SCENARIO HOST PORT: uses one library as an application would, and throws if
// anything is amiss. test_libraries.py runs each scenario.
import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";

import { RedisStore } from "connect-redis";
import session from "express-session";
import Redis from "ioredis";
import { RateLimiterRedis } from "rate-limiter-flexible";
import { createClient, WatchError } from "redis";
import Redlock from "redlock";

const [scenario, host, port] = process.argv.slice(2);
const closers = [];

async function nodeRedis(options = {}) {
  const client = createClient({ socket: { host, port, reconnectStrategy: false }, ...options });
  closers.push(() => client.close());
  return client.connect();
}

function ioRedis(options = {}) {
  const client = new Redis({ host, port, retryStrategy: null, ...options });
  closers.push(() => client.quit());
  return client;
}

async function until(condition) {
  while (!(await condition())) await sleep(5);
}

function times(count, job) {
  return Promise.all(Array.from({ length: count }, (_, index) => job(index)));
}

async function useNodeRedis(RESP) {
  const client = await nodeRedis({ RESP, name: "app", database: 1 });
  const other = await nodeRedis({ RESP, database: 1 });
  assert.equal((await client.clientInfo()).resp, RESP);
  await client.set("k", "v", { expiration: { type: "EX", value: 1000 } });
  assert.ok((await client.ttl("k")) > 900);
  await client.hSet("user", { name: "a", visits: 1 });
  await client.zAdd("board", [{ score: 1.5, value: "x" }]);
  const replies = await client
    .multi()
    .hIncrBy("user", "visits", 2)
    .hGetAll("user")
    .zRangeWithScores("board", 0, -1)
    .exec();
  assert.equal(JSON.stringify(replies), '[3,{"name":"a","visits":"3"},[{"value":"x","score":1.5}]]');

  await client.watch("k");
  await other.set("k", "theirs");
  await assert.rejects(client.multi().set("k", "ours").exec(), WatchError);

  const popped = other.blPop("jobs", 0);
  await client.rPush("jobs", "job");
  assert.equal((await popped).element, "job");

  const scanned = [];
  for await (const keys of client.scanIterator()) scanned.push(...keys);
  assert.deepEqual([...new Set(scanned)].sort(), ["board", "k", "user"]);

  const heard = [];
  await other.pSubscribe("room:*", (message, channel) => heard.push([channel, message]));
  assert.equal(await client.publish("room:1", "hello"), 1);
  await until(() => heard.length);
  assert.deepEqual(heard, [["room:1", "hello"]]);
}

async function useClientSideCache() {
  const cached = await nodeRedis({ RESP: 3, clientSideCache: { ttl: 0, maxEntries: 100 } });
  const writer = await nodeRedis();
  await writer.set("k", "old");
  assert.deepEqual([await cached.get("k"), await cached.get("k")], ["old", "old"]);
  assert.equal(cached.clientSideCache.stats().hitCount, 1);
  await writer.set("k", "new");
  await cached.ping();
  assert.equal(await cached.get("k"), "new");
  await writer.pExpire("k", 100);
  await until(async () => (await cached.get("k")) === null);
}

async function useIoRedis() {
  const client = ioRedis({ enableAutoPipelining: true, keyPrefix: "app:" });
  const counts = await times(1000, () => client.incr("n"));
  assert.deepEqual(counts, Array.from(counts.keys(), (index) => index + 1));

  const [added, wrong] = await client.multi().sadd("s", 1, 2).lpush("s", 3).exec();
  assert.deepEqual(added, [null, 2]);
  assert.match(wrong[0].message, /^WRONGTYPE/);

  client.defineCommand("addTo", {
    numberOfKeys: 1,
    lua: "return redis.call('incrby', KEYS[1], ARGV[1])",
  });
  assert.equal(await client.addTo("n", 5), 1005);
  await client.script("FLUSH");
  assert.equal(await client.addTo("n", 5), 1010);

  const listener = ioRedis();
  await client.config("SET", "notify-keyspace-events", "Ex");
  await listener.subscribe("__keyevent@0__:expired");
  const expired = once(listener, "message");
  await client.set("brief", 1, "PX", 20);
  assert.equal((await expired)[1], "app:brief");
}

async function useSessions() {
  const client = await nodeRedis();
  const store = new RedisStore({ client });
  const sessions = session({
    store,
    secret: "for this test",
    resave: false,
    saveUninitialized: false,
    cookie: { maxAge: 1_000_000 },
  });
  const site = createServer((request, response) =>
    sessions(request, response, () => {
      request.session.views = (request.session.views ?? 0) + 1;
      response.end(String(request.session.views));
    }),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  closers.push(() => {
    site.close();
    site.closeAllConnections();
  });

  const address = `http://127.0.0.1:${site.address().port}/`;
  const first = await fetch(address);
  const cookie = first.headers.get("set-cookie").split(";")[0];
  const view = async () => (await fetch(address, { headers: { cookie } })).text();
  assert.deepEqual([await first.text(), await view(), await view()], ["1", "2", "3"]);
  const [key] = await client.keys("sess:*");
  assert.ok((await client.ttl(key)) > 900);
  assert.equal(await store.length(), 1);
  await client.pExpire(key, 1);
  await until(async () => (await store.length()) === 0);
  assert.equal(await view(), "1");
}

async function useRateLimiter() {
  const limiters = await times(4, async (index) => {
    const stores = [() => ({ storeClient: ioRedis() }),
      async () => ({ storeClient: await nodeRedis(), useRedisPackage: true })];
    return new RateLimiterRedis({ ...(await stores[index % 2]()), points: 50, duration: 1000 });
  });
  const allowed = await times(200, (index) =>
    limiters[index % 4].consume("user").then(
      () => true,
      (refusal) => {
        assert.ok(refusal.msBeforeNext > 900_000, refusal);
        return false;
      },
    ),
  );
  assert.equal(allowed.filter(Boolean).length, 50);
  assert.equal(await limiters[0].delete("user"), true);
  assert.equal((await limiters[1].consume("user")).remainingPoints, 49);
}

async function useRedlock() {
  await times(4, async () => {
    const client = ioRedis();
    const locks = new Redlock([client], { retryCount: -1, retryDelay: 2, retryJitter: 2 });
    for (let iteration = 0; iteration < 15; iteration++) {
      const lock = await locks.lock("lock:a", 60_000);
      await client.set("n", Number(await client.get("n")) + 1);
      await (await lock.extend(60_000)).unlock();
    }
  });
  const client = ioRedis();
  assert.equal(await client.get("n"), "60");

  const locks = new Redlock([client], { retryCount: 0 });
  const lapsed = await locks.lock("lock:a", 60_000);
  await assert.rejects(locks.lock("lock:a", 60_000), Redlock.LockError);
  await client.pexpire("lock:a", 1);
  await until(async () => !(await client.exists("lock:a")));
  await locks.lock("lock:a", 60_000);
  await assert.rejects(lapsed.unlock(), Redlock.LockError);
}

const scenarios = {
  "node-redis-resp2": () => useNodeRedis(2),
  "node-redis-resp3": () => useNodeRedis(3),
  "node-redis-cache": useClientSideCache,
  ioredis: useIoRedis,
  "connect-redis": useSessions,
  "rate-limiter-flexible": useRateLimiter,
  redlock: useRedlock,
};

await scenarios[scenario]();
await Promise.all(closers.map((close) => close()));
console.log("passed");
