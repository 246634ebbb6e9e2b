// Graphile Worker, with the settings on its performance page. roles.py describes the roles.
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const CHUNK = 10_000;
const PAUSE_MS = 10;

const [role, connectionString, batchSize, concurrency, count] = process.argv.slice(2);
const batching = {
  localQueue: { size: Number(batchSize) },
  completeJobBatchDelay: 0,
  failJobBatchDelay: 0,
};
const concurrentJobs = Number(concurrency);
const worker = { connectionString, concurrentJobs, maxPoolSize: concurrentJobs + 1 };
const options = {
  preset: { worker: { ...worker, ...(Number(batchSize) > 1 ? batching : {}) } },
  logger: new Logger(() => (level, message) => level === "error" && console.error(message)),
};
const now = () => Number(process.hrtime.bigint());

async function work() {
  const [numbers, delays] = [[], []];
  const noop = ({ n, sent }) => {
    if (sent) delays.push((now() - sent) / 1e9);
    else numbers.push(n);
  };
  process.stdin.resume().on("end", () => {
    process.stdout.write(JSON.stringify({ numbers, delays }), () => process.exit(0));
  });
  await run({ ...options, taskList: { noop } });
}

async function produce() {
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  if (role === "bulk") {
    const jobs = Array.from({ length: count }, (_, n) => ({ identifier: "noop", payload: { n } }));
    const start = now();
    for (let first = 0; first < jobs.length; first += CHUNK) {
      await utils.addJobs(jobs.slice(first, first + CHUNK));
    }
    console.log((now() - start) / 1e9);
  } else if (role === "trickle") {
    for (let sent = 0; sent < count; sent++) {
      await utils.addJob("noop", { sent: now() });
      await sleep(PAUSE_MS);
    }
  }
  await utils.release();
}

await (role === "work" ? work() : produce());
