# The tables, models and jobs that the cases share.
class AuditRecord < ActiveRecord::Base
  self.abstract_class = true
  establish_connection :audit
end

ActiveRecord::Migration.verbose = false
ActiveRecord::Schema.define do
  create_table(:orders, force: true) do |table|
    table.string :status, default: "pending"
    table.string :type
    table.text :note
    table.timestamps
  end
  create_table(:users, force: true) { |table| table.string :name }
  create_table(:tokens, id: :string, force: true) { |table| table.string :name }
  create_table(:coupons, force: true) { |table| table.datetime :updated_at, precision: 0 }
  create_table(:outgoing, force: true) { |table| table.text :body }
end
AuditRecord.connection.create_table(:audits, force: true) { |table| table.string :name }
[ActiveRecord::Base, AuditRecord].each do |base|
  base.connection.create_table(:delayed_jobs, force: true) do |table|
    %i[priority attempts].each { |name| table.integer name, default: 0 }
    %i[handler last_error locked_by queue].each { |name| table.text name }
    %i[run_at locked_at failed_at created_at updated_at].each { |name| table.datetime name }
  end
end

class Audit < AuditRecord; end
class User < ActiveRecord::Base; end
class Token < ActiveRecord::Base; end
class Coupon < ActiveRecord::Base; end
class Order < ActiveRecord::Base; end
class GiftOrder < Order; end

class EagerOrder < Order
  after_create { OrderJob.perform_later(id) }
end

class PatientOrder < Order
  after_commit { OrderJob.perform_later(id) }
end

class RegretfulOrder < Order
  after_rollback { RecordJob.perform_later(Order.first) }
end

class ApplicationJob < ActiveJob::Base
  around_enqueue { |_job, enqueue| enqueue.call }

  def self.defers(wanted)
    return unless respond_to?(:enqueue_after_transaction_commit=)

    self.enqueue_after_transaction_commit = Rails.version.start_with?("7.2") ? (wanted ? :always : :never) : wanted
  end
  defers false
end

class OrderJob < ApplicationJob
  def perform(order_id, *) = Order.find(order_id)
end

class LenientJob < ApplicationJob
  def perform(order_id) = Order.find_by(id: order_id)
end

class RetryingJob < OrderJob
  retry_on ActiveRecord::RecordNotFound, wait: 0, jitter: 0
end

class DiscardingJob < OrderJob
  discard_on ActiveRecord::RecordNotFound
end

class DeferredJob < OrderJob
  defers true
end

class HaltedJob < OrderJob
  before_enqueue { throw :abort }
end

class RecordJob < ApplicationJob
  def perform(record) = record
end

class KeywordJob < ApplicationJob
  def perform(secret:, order_id:) = Order.where(id: order_id).pluck(:status)
end

class RecipientJob < ApplicationJob
  def perform(recipient_id) = User.find(recipient_id)
end

class FindJob < ApplicationJob
  def perform(model, id) = model.constantize.find_by(id: id)
end

class RawJob < ApplicationJob
  def perform(order_id) = Order.connection.select_value("SELECT status FROM orders WHERE id = #{order_id}")
end

class LateReadingJob < ApplicationJob
  STARTED = Queue.new
  GO = Queue.new

  # racekit allows for the rounding of times, so the read must be well after the commit.
  def self.go_on = sleep(0.005) && GO << true

  def perform(order_id)
    STARTED << true
    GO.pop
    Order.find(order_id)
  end
end

class PairJob < ApplicationJob
  def perform(user_id, order_id)
    User.find(user_id)
    LateReadingJob.new.perform(order_id)
  end
end

class BrowsingJob < ApplicationJob
  def perform(order_id)
    User.exists?(name: "new")
    LateReadingJob.new.perform(order_id)
  end
end

class SharingJob < ApplicationJob
  def perform(user, order) = [user, order]
end

class ParentJob < ApplicationJob
  def perform(order_id)
    Order.transaction do
      Order.find(order_id).update!(status: "shipped")
      OrderJob.perform_later(order_id)
    end
  end
end

class WritingJob < ApplicationJob
  def perform = User.create!
end

class DelayedOrderJob < OrderJob
  self.queue_adapter = :delayed_job
end

class InlineJob < OrderJob
  self.queue_adapter = :inline
end

# Stands for any adapter that sends its jobs to a service.
class RemoteAdapter
  Outage = Class.new(StandardError)
  cattr_accessor :sending

  def enqueue(job) = enqueue_at(job, nil)
  def enqueue_at(job, _time) = sending&.call(job)
  def enqueue_after_transaction_commit? = false
end

class RemoteJob < OrderJob
  self.queue_adapter = RemoteAdapter.new
end

module ModuleAdapter
  def self.enqueue(job) = nil
  def self.enqueue_at(job, _time) = nil
end

class ModuleJob < OrderJob
  self.queue_adapter = ModuleAdapter
end

class OrderWorker
  include Sidekiq::Job

  def perform(order_id) = Order.find(order_id)
end

class ParentWorker
  include Sidekiq::Job

  def perform(order_id) = ParentJob.new.perform(order_id)
end

class DroppingMiddleware
  def call(_class, payload, *) = (yield unless payload["args"] == ["drop"])
end
Sidekiq.configure_client { |config| config.client_middleware { |chain| chain.add(DroppingMiddleware) } }

class OrderMailer < ActionMailer::Base
  def receipt = mail(to: "a@example.com", from: "b@example.com", body: params[:order].status)
end
ActionMailer::MailDeliveryJob.enqueue_after_transaction_commit = ApplicationJob.enqueue_after_transaction_commit if ApplicationJob.respond_to?(:enqueue_after_transaction_commit)

# What after_commit_everywhere does: it joins the transaction in place of a record.
class AfterCommit
  def self.call(&block) = Order.connection.add_transaction_record(new(block))
  def initialize(block) = @block = block
  def committed!(**) = @block.call
  def trigger_transactional_callbacks? = true
  def before_committed!(*); end
  def rolledback!(**); end
end

# The application's code, for the cases that are tests.
module Checkout
  def self.pay!(order, &enqueue)
    Order.transaction do
      order.update!(status: "paid")
      schedule(order, &enqueue)
    end
  end

  def self.schedule(order)
    block_given? ? yield : OrderJob.perform_later(order.id)
  end

  def self.connect_late = Order.connection.begin_transaction(joinable: false)
  def self.read_only(order) = Order.transaction { order.lock! && yield }
end
