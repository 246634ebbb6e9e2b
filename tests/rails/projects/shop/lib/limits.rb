# For the mode "unsafe", with a limit of three.
require_relative "harness"

example("a busy line") { |order| 20.times { transaction { pay(order); order.touch; RemoteJob.perform_later(order.id) } } }
example("a quiet line") { |order| transaction { pay(order); RemoteJob.perform_later(order.id) } }
example("many before the first write") { |order| transaction { 1_200.times { RemoteJob.perform_later(order.id) }; pay(order) } }
example("many and no write") { |order| transaction { 1_200.times { RemoteJob.perform_later(order.id) } } }
