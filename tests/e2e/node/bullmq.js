// node bullmq.js add|results|work: BullMQ's program, as applications/__init__.py describes it.
import { appendFileSync, existsSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Queue, QueueEvents, Worker } from "bullmq";

const { GATE, JOURNAL, REDIS_URL } = process.env;
const DELAYS_MS = { delayed: 1000, postponed: 3_600_000 };
const options = { connection: { url: REDIS_URL } };

const kindOf = (name) => name.split("-")[0];
const note = (event, name) => appendFileSync(JOURNAL, `${event} ${name}\n`);

async function perform({ name, attemptsMade }) {
  note("started", name);
  if (kindOf(name) === "flaky" && !attemptsMade) throw new Error("the first attempt fails");
  while (kindOf(name) === "held" && !existsSync(GATE)) await sleep(50);
  note("finished", name);
  return name.toUpperCase();
}

async function forEachName(action) {
  const queue = new Queue("jobs", options);
  for await (const name of createInterface(process.stdin)) console.log(await action(queue, name));
  await queue.close();
}

async function add(queue, name) {
  const delay = DELAYS_MS[kindOf(name)];
  return (await queue.add(name, {}, { jobId: name, delay, attempts: 2, backoff: 200 })).id;
}

async function work() {
  const events = new QueueEvents("jobs", { ...options, lastEventId: "0" });
  events.on("completed", ({ jobId }) => note("announced", jobId)).on("error", console.error);
  new Worker("jobs", perform, options).on("error", console.error);
}

await {
  add: () => forEachName(add),
  results: () => forEachName(async (queue, name) => (await queue.getJob(name)).returnvalue),
  work,
}[process.argv[2]]();
