# For the mode "unsafe", with a limit of three.
require_relative "harness"

def busy(order) = 20.times { transaction { order.touch; RemoteJob.perform_later(order.id) } }

example("a busy line") { |order| busy(order) }
example("a quiet line") { |order| transaction { pay(order); RemoteJob.perform_later(order.id) } }
example("many before the first write") { |order| transaction { 1_200.times { RemoteJob.perform_later(order.id) }; pay(order) } }
example("many and no write") { |order| transaction { 1_200.times { RemoteJob.perform_later(order.id) } } }
example("the busy line, a minute later") do |order|
  Process.singleton_class.prepend(Module.new do
    def clock_gettime(clock, *unit) = super + (clock == Process::CLOCK_MONOTONIC && unit.empty? ? 60 : 0)
  end)
  busy(order)
end
