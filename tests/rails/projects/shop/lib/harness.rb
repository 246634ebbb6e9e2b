# Runs cases one by one. Each says what racekit should make of the jobs that it enqueues.
require_relative "../config/environment"

$statements = []
ActiveSupport::Notifications.subscribe("sql.active_record") do |*, payload|
  $statements << payload[:sql].scrub.gsub(/'[^']*'|\d+/, "?") unless payload[:name] == "SCHEMA"
end

def report(name, expected)
  Rails.logger.unknown("case: #{name}")
  $statements.clear
  yield
  puts "\nreport: #{JSON.generate(name: name, expected: expected, statements: $statements)}"
end

def example(name, *expected)
  Sidekiq.redis(&:flushdb)
  RemoteAdapter.sending = nil
  order = Order.create!
  report(name, expected) { yield order }
end

def postgres? = Order.connection.adapter_name == "PostgreSQL"
def rails?(version) = Rails.gem_version >= Gem::Version.new(version)
def transaction(**options, &block) = Order.transaction(**options, &block)
def savepoint(&block) = Order.transaction(requires_new: true, &block)
def pay(order) = order.update!(status: "paid")
def undo = raise(ActiveRecord::Rollback)

def raises(error)
  yield
rescue error
  nil
else
  raise "#{error} did not reach the application"
end

# Runs the next job on a connection of its own, as a worker would.
def start_work
  payload = JSON.parse(Sidekiq.redis { |redis| redis.rpop("queue:default") })
  Thread.new do
    Order.connection_pool.with_connection { ActiveJob::Base.execute(payload["args"].first) }
  rescue ActiveRecord::RecordNotFound, ActiveJob::DeserializationError
    nil
  end
end

def work = start_work.join
