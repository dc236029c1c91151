// node bullmq_load.js HOST PORT COUNT: adds and completes that many empty jobs, 100 at a time, and
// prints the seconds that it took. The `jobs` scenario of tests/bench runs it.
import { Queue, Worker } from "bullmq";

const IN_FLIGHT = 100;
const [host, port, count] = process.argv.slice(2);
const connection = { host, port: Number(port) };
const queue = new Queue("load", { connection });
const worker = new Worker("load", async () => 1, { connection, concurrency: IN_FLIGHT });
await Promise.all([queue.waitUntilReady(), worker.waitUntilReady()]);

let toAdd = Number(count);
let toComplete = toAdd;
const completed = new Promise((resolve, reject) =>
  worker.on("completed", () => --toComplete || resolve()).on("error", reject),
);
async function produce() {
  while (toAdd-- > 0) await queue.add("mail", { to: "user@example.com", number: toAdd });
}

const startMs = performance.now();
await Promise.all([completed, ...Array.from({ length: IN_FLIGHT }, produce)]);
console.log((performance.now() - startMs) / 1000);
await Promise.all([worker.close(), queue.close()]);
