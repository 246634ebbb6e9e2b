"""What the Rails recorder adds to a request of the example that enqueues nothing.

Each request goes through Rails' whole middleware stack to PostgreSQL, with no web server.
"""

import os
import shutil
import statistics
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from racekit.cli import init
from racekit.postgres.sources import open_server

EXAMPLE = Path(__file__).parents[1] / "examples" / "rails_sidekiq"
# The hooks cannot be taken out of a process, and no two processes are quite as fast as each other.
PAIRS, ROUNDS, REQUESTS = 8, 25, 20
PATHS = {"reads a row": "/read", "reads and updates it": "/update"}
DRIVER = """
require "./config/environment"
load "db/schema.rb" if ARGV[1] == "schema"
class BenchController < ActionController::API
  def read = render(json: { status: Order.find(params[:id]).status })

  def update
    Order.transaction { Order.find(params[:id]).then { |o| o.update!(quantity: o.quantity + 1) } }
    head :ok
  end
end
Rails.application.routes.draw do
  %w[read update].each { |action| post action, to: "bench##{action}" }
end
id = Order.insert({ created_at: Time.now, updated_at: Time.now }).rows[0][0]
client = Rack::MockRequest.new(Rails.application)
clocks = [Process::CLOCK_PROCESS_CPUTIME_ID, Process::CLOCK_MONOTONIC]
$stdout.sync = true
puts "Rails #{Rails.version}, Ruby #{RUBY_VERSION}"
$stdin.each_line(chomp: true) do |path|
  before = clocks.map { |clock| Process.clock_gettime(clock) }
  ARGV[0].to_i.times { client.post("#{path}?id=#{id}").ok? or abort("the request failed") }
  puts clocks.zip(before).map { |clock, start| Process.clock_gettime(clock) - start }.join(" ")
end
"""


def microseconds(process, path):
    """Of the process's CPU, and of the wall clock, for each request."""
    print(path, file=process.stdin, flush=True)
    return [float(seconds) / REQUESTS * 1e6 for seconds in process.stdout.readline().split()]


def measure_a_pair(folder, environment, samples):
    with ExitStack() as stack:
        pair = []
        for mode, first in ("off", "schema"), ("all", ""):
            process = subprocess.Popen(
                ["ruby", "-e", DRIVER, str(REQUESTS), first],
                cwd=folder,
                env=environment | {"RACEKIT_MODE": mode},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
            pair.append(stack.enter_context(process))
            versions = process.stdout.readline().strip()
        for name, path in PATHS.items():
            for process in pair * 5:
                microseconds(process, path)
            # In turn, so that a noisy machine treats both alike.
            samples[name] += [[microseconds(each, path) for each in pair] for _ in range(ROUNDS)]
    return versions


def main():
    samples = {name: [] for name in PATHS}
    with open_server() as server, server.scratch() as scratch, tempfile.TemporaryDirectory() as at:
        shutil.copytree(EXAMPLE, at, dirs_exist_ok=True)
        (Path(at) / init.INITIALIZER).write_text(init.source(), "utf-8")
        names = {"dbname": "PGDATABASE", "application_name": "PGAPPNAME"}
        environment = os.environ | {"RAILS_ENV": "production"}
        environment.pop("DATABASE_URL", None)
        for name, value in conninfo_to_dict(scratch.conninfo).items():
            environment[names.get(name, f"PG{name.upper()}")] = str(value)
        for _ in range(PAIRS):
            versions = measure_a_pair(at, environment, samples)
    print(versions)
    for name, pairs in samples.items():
        for index, clock in enumerate(("CPU", "wall")):
            base = statistics.median(off[index] for off, _ in pairs)
            ratio = statistics.median(on[index] / off[index] for off, on in pairs)
            print(f"{name:21} {clock:5} {base:6.0f} µs without, {ratio - 1:+6.1%} with it")


if __name__ == "__main__":
    main()
