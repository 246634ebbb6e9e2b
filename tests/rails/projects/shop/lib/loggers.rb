# Loggers that get in the way. The application must go on as it would have.
require_relative "harness"

def with_logger(logger)
  usual, Rails.logger = Rails.logger, logger
  yield
ensure
  Rails.logger = usual
end

def unsafe(order) = transaction { pay(order); RemoteJob.perform_later(order.id) }

example("a logger that writes and enqueues", "latent order") do |order|
  usual = Rails.logger
  eager = Logger.new(nil)
  eager.define_singleton_method(:info) { |line| User.create!; RemoteJob.perform_later(0); usual.info(line) }
  with_logger(eager) { unsafe(order) }
end
example("a timeout while it logs", "phantom order") do |order|
  usual, late = Rails.logger, Class.new(StandardError)
  slow = Logger.new(nil)
  slow.define_singleton_method(:info) do |line|
    Thread.current.then { |main| Thread.new { main.raise(late) }.join } if line.include?('"begin"')
    usual.info(line)
  end
  raises(late) { with_logger(slow) { unsafe(order) } }
end
example("a logger whose level cannot be lowered") { |order| with_logger(Logger.new(nil, level: :warn)) { unsafe(order) } }
example("a logger that raises") do |order|
  with_logger(Logger.new($stdout, formatter: ->(*) { raise IOError })) { unsafe(order) }
  raise "the order was not paid" unless order.reload.status == "paid"
end
