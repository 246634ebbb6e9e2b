# Cases in a test suite, whose every test is inside a transaction that is rolled back.
require_relative "../lib/harness"
require "minitest/autorun"
require "minitest/mock"
require "rails/test_help"
require "sidekiq/testing"

class CasesTest < ActiveSupport::TestCase
  def self.example(name, *expected, &body)
    test(name) do
      order = Order.create!
      report(name, expected) { instance_exec(order, &body) }
      pass
    end
  end
end

class SidekiqTest < CasesTest
  example("fake", "latent order") { |order| Checkout.pay!(order) { OrderWorker.perform_async(order.id) } }
  example("fake, through Active Job", "latent order") { |order| Checkout.pay!(order) }
  example("fake, after the commit", "safe") { |order| Checkout.pay!(order) { AfterCommit.call { OrderWorker.perform_async(order.id) } } }
  example("drained", "safe", "latent order") { |order| ParentWorker.perform_async(order.id); ParentWorker.drain }
  example("inline", "latent order") do |order|
    Sidekiq::Testing.inline! { Checkout.pay!(order) { OrderWorker.perform_async(order.id) } }
  end
  example("inline, and it raises", "phantom") do |order|
    raises(ActiveRecord::RecordNotFound) { Sidekiq::Testing.inline! { Checkout.pay!(order) { OrderWorker.perform_async(0) } } }
  end
  example("inline, and only the job has a race", "latent order", "safe") do |order|
    Sidekiq::Testing.server_middleware(&:clear)
    Sidekiq::Testing.inline! { Checkout.read_only(order) { ParentWorker.perform_async(order.id) } }
  end
end

class AdapterTest < CasesTest
  include ActiveJob::TestHelper

  def queue_adapter_for_test = ActiveJob::QueueAdapters::TestAdapter.new

  example("test adapter", "latent order") { |order| Checkout.pay!(order); assert_enqueued_jobs 1 }
  example("outside the application's transaction", "safe") { |order| pay(order); Checkout.schedule(order) }
  example("after_commit in a test", "safe") { PatientOrder.create! }
  example("after_create in a test", "latent order") { EagerOrder.create! }
  example("rolled back in a test", "phantom order") { |order| Checkout.pay!(order) { Checkout.schedule(order); undo } }
  example("performed at once", "latent order") { |order| perform_enqueued_jobs { Checkout.pay!(order) } }
  example("only the performed job writes", "safe") do |order|
    perform_enqueued_jobs { Checkout.read_only(order) { WritingJob.perform_later } }
  end
  example("as database_cleaner wraps a test", "safe", "latent order") do |order|
    Order.connection.begin_transaction(joinable: false)
    PatientOrder.create!
    Checkout.pay!(order)
    Order.connection.rollback_transaction
  end
  example("a wrapper opened below the application's code", "safe") do
    Checkout.connect_late
    PatientOrder.create!
    Order.connection.rollback_transaction
  end
  example("the test's own transaction", "latent order") { |order| Order.transaction { pay(order); Checkout.schedule(order) } }
  example("a stubbed adapter", "safe", "latent order") do |order|
    Checkout.schedule(order)
    queue_adapter.stub(:enqueue, nil) { Checkout.pay!(Order.create!) }
    Checkout.pay!(order)
  end
  example("time stands still", "latent order") { |order| travel_to(Time.utc(2001)) { Checkout.pay!(order) } }
  example("many from one line", *["latent order"] * 12) { 12.times { Checkout.pay!(Order.create!) } }
  example("deferred in a test", "safe") { |order| Checkout.pay!(order) { DeferredJob.perform_later(order.id) } } if rails?("7.2")
end
