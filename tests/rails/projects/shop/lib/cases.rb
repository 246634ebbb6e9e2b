# A latent job is at risk unless it is "cleared". A job that no worker could see has no verdict.
require_relative "harness"

example("no transaction", "safe") { |order| pay(order) && OrderJob.perform_later(order.id) && work }
example("update", "early order") { |order| transaction { pay(order); OrderJob.perform_later(order.id); work } }
example("never run", "latent order") { |order| transaction { pay(order); OrderJob.perform_later(order.id) } }
example("run after the commit", "cleared order") do |order|
  transaction { pay(order); OrderJob.perform_later(order.id) }
  work
end
example("started before the commit, and read a later write", "cleared order") do |order|
  worker = transaction { pay(order); LateReadingJob.perform_later(order.id); start_work.tap { LateReadingJob::STARTED.pop } }
  order.update!(status: "shipped")
  LateReadingJob.go_on
  worker.join
end
example("rollback", "phantom order") { |order| transaction { pay(order); OrderJob.perform_later(order.id); undo } }
example("exception", "phantom order") do |order|
  raises(KeyError) { transaction { pay(order); OrderWorker.perform_async(order.id); raise KeyError } }
end
example("after_create", "early order") { transaction { EagerOrder.create!; work } }
example("after_create in the save's own transaction", "latent order") { EagerOrder.create! }
example("after_commit", "safe") { transaction { PatientOrder.create! }; work }
example("after_commit_everywhere", "safe") do |order|
  transaction { savepoint { pay(order); AfterCommit.call { OrderWorker.perform_async(order.id) } } }
end
example("a transaction in a commit callback", "latent order") do |order|
  transaction { User.create!; AfterCommit.call { Checkout.pay!(order) } }
end
example("a savepoint's rollback callback", "latent order") do |order|
  Checkout.pay!(order) { savepoint { RegretfulOrder.create!; undo } }
end
example("a second database's transaction", "latent order") { |order| Audit.transaction { Checkout.pay!(order) } }
example("after_commit in a transaction that cannot be joined", "early order") do
  transaction(joinable: false) { PatientOrder.create!; work }
end

example("enqueue before the lazy BEGIN", "early order") { |order| transaction { OrderJob.perform_later(order.id); work; pay(order) } }
example("empty transaction", "safe") { |order| transaction { OrderJob.perform_later(order.id) } }
example("lock and no write", "safe") { |order| order.with_lock { OrderJob.perform_later(order.id) } }
example("with_lock", "latent order") { |order| order.with_lock { pay(order); OrderWorker.perform_async(order.id) } }
example("between two transactions", "safe") { |order| pay(order); OrderJob.perform_later(order.id); work; order.touch }

example("savepoint released", "early order") do |order|
  transaction { User.create!; savepoint { pay(order); OrderJob.perform_later(order.id) }; work }
end
example("savepoint undone", "phantom order") do |order|
  transaction { User.create!; savepoint { pay(order); OrderJob.perform_later(order.id); undo } }
end
example("savepoint that comes first is undone", "phantom order") do |order|
  transaction { savepoint { pay(order); OrderJob.perform_later(order.id); undo }; User.create! }
end
example("outer savepoint undone", "phantom order") do |order|
  transaction { User.create!; savepoint { savepoint { pay(order); OrderJob.perform_later(order.id) }; undo } }
end
example("another savepoint undone", "latent order") do |order|
  transaction { pay(order); OrderJob.perform_later(order.id); savepoint { User.create!; undo } }
end
example("only write undone before the enqueue", "safe") do |order|
  transaction { savepoint { pay(order); undo }; OrderJob.perform_later(order.id) }
end

example("update_all by key", "early order") do |order|
  transaction { Order.where(id: order.id).update_all(status: "paid"); OrderJob.perform_later(order.id); work }
end
example("update_all by another column", "latent") do |order|
  transaction { Order.where(status: "pending").update_all(status: "paid"); OrderJob.perform_later(order.id) }
end
example("update_columns", "early order") { |order| transaction { order.update_columns(status: "paid"); OrderJob.perform_later(order.id); work } }
example("destroy", "early order") { |order| transaction { order.destroy!; OrderJob.perform_later(order.id); work } }
example("insert_all", "latent") { transaction { User.insert_all([{ name: "a" }]); WritingJob.perform_later } }
example("raw SQL", "early order") do |order|
  transaction do
    Order.connection.execute("/* app:shop */ update orders set note = 'what? id = 0; x' where id = #{order.id}")
    RawJob.perform_later(order.id)
    work
  end
end
example("text that looks like a write", "safe") do |order|
  transaction { Order.connection.select_all("SELECT 'a; UPDATE orders SET x'"); OrderJob.perform_later(order.id) }
end
example("BEGIN sent by hand", "early order") do |order|
  Order.connection.execute("BEGIN")
  Order.where(id: order.id).update_all(status: "paid")
  OrderJob.perform_later(order.id)
  work
  Order.connection.execute("COMMIT")
end
example("begin_db_transaction", "phantom order", "safe") do |order|
  Order.connection.begin_db_transaction
  Order.where(id: order.id).update_all(status: "paid")
  OrderJob.perform_later(order.id)
  Order.connection.rollback_db_transaction
  OrderJob.perform_later(order.id)
end

example("find_by returns nil", "early order") { transaction { LenientJob.perform_later(Order.create!.id); work } }
example("retry_on", "early order") { transaction { RetryingJob.perform_later(Order.create!.id); work } }
example("discard_on", "early order") { transaction { DiscardingJob.perform_later(Order.create!.id); work } }
example("GlobalID of a subclass", "early order") { transaction { RecordJob.perform_later(GiftOrder.create!); work } }
example("keywords", "early order") do |order|
  transaction { pay(order); KeywordJob.perform_later(secret: "hunter2", order_id: order.id); work }
end
example("no updated_at, and an argument with another name", "early user") do
  user = User.create!
  transaction { user.update!(name: "hunter2"); RecipientJob.perform_later(user.id); work }
end
example("updated_at in whole seconds", "early coupon") do
  coupon = Coupon.create!
  transaction { coupon.touch; FindJob.perform_later("Coupon", coupon.id); work }
end
example("UUID given before the insert", "early token") do
  transaction { FindJob.perform_later("Token", id = SecureRandom.uuid); work; Token.create!(id: id) }
end
example("the second record is the one written", "early order") do |order|
  user = User.create!
  transaction { pay(order); SharingJob.perform_later(user, order); work }
end
example("one row read before the commit, and one after", "early user") do |order|
  user = User.create!
  worker = transaction do
    user.update!(name: "a")
    pay(order)
    PairJob.perform_later(user.id, order.id)
    start_work.tap { LateReadingJob::STARTED.pop }
  end
  LateReadingJob.go_on
  worker.join
end
example("other rows read before the commit, and its own after", "latent order") do |order|
  worker = transaction do
    User.create!(name: "new")
    pay(order)
    BrowsingJob.perform_later(order.id)
    start_work.tap { LateReadingJob::STARTED.pop }
  end
  LateReadingJob.go_on
  worker.join
end
example("a quote in the text of a read", "safe") do |order|
  transaction { Order.where("note = ?", "it's; UPDATE hunter2 SET").load; OrderJob.perform_later(order.id) }
end
example("enqueued while listing a queue", "safe", "latent order") do |order|
  OrderWorker.perform_async(order.id)
  transaction { pay(order); Sidekiq::Queue.new.each { OrderWorker.perform_in(60, order.id) } }
end
example("no prepared statements", "early order") do |order|
  Order.connection.unprepared_statement { transaction { Order.where(id: [0, order.id]).update_all(note: "it's; id = 1"); OrderJob.perform_later(order.id); work } }
end
example("a reused string of SQL", "latent order") do |order|
  transaction { Order.connection.execute(sql = +"DELETE FROM orders WHERE id = #{order.id}"); sql.clear; OrderJob.perform_later(order.id) }
end
example("a write long before", "latent") { transaction { Coupon.create!; 250.times { User.exists? }; WritingJob.perform_later } }
example("a path that is not ASCII", "latent order") do |order|
  transaction { pay(order); eval("OrderWorker.perform_async(order.id)", binding, Rails.root.join("lib/caf\u00e9.rb").to_s.b) }
end
example("mail", "early order") { |order| transaction { pay(order); OrderMailer.with(order: order).receipt.deliver_later(queue: "default"); work } }
example("odd arguments", "latent order") do |order|
  transaction { pay(order); RemoteJob.perform_later(order.id, "\xFF".b, nil, 1.5, { "a" => [[[[[[1]]]]]] }, "gid://x/no such/1", Order.new.id) }
end

example("scheduled", "latent order", "latent order") do |order|
  transaction { pay(order); OrderWorker.perform_in(60, order.id); OrderJob.set(wait: 60).perform_later(order.id) }
  Sidekiq::ScheduledSet.new.each(&:add_to_queue)
end
example("perform_bulk", "latent order", "latent order") do
  transaction { OrderWorker.perform_bulk([[Order.create!.id], [Order.create!.id]]) }
end
example("push by name", "latent order") do |order|
  transaction { pay(order); Sidekiq::Client.push("class" => "Elsewhere::Worker", "args" => [order.id]) }
end
example("dropped by a middleware") { |order| transaction { pay(order); OrderWorker.perform_async("drop") } }
example("halted by a callback") { |order| transaction { pay(order); HaltedJob.perform_later(order.id) } }
example("run at once") { |order| transaction { pay(order); OrderJob.perform_now(order.id); InlineJob.perform_later(order.id) } }
example("enqueued by a job", "safe", "latent order") { |order| ParentJob.perform_later(order.id); work }
example("another adapter", "latent order") { |order| transaction { pay(order); RemoteJob.perform_later(order.id) } }
example("an adapter that is a module", "latent order") { |order| transaction { pay(order); ModuleJob.perform_later(order.id) } }
example("the queue is down") do |order|
  RemoteAdapter.sending = ->(_) { raise RemoteAdapter::Outage, "hunter2" }
  raises(RemoteAdapter::Outage) { transaction { pay(order); RemoteJob.perform_later(order.id) } }
end
example("an adapter that writes to an unknown table", "undecided") do |order|
  RemoteAdapter.sending = ->(_) { Order.connection.execute("INSERT INTO outgoing (body) VALUES ('x')") }
  transaction { pay(order); RemoteJob.perform_later(order.id) }
end
example("an adapter that hands the job to Sidekiq", "latent order") do |order|
  RemoteAdapter.sending = ->(job) { OrderJob.queue_adapter.enqueue(job) }
  transaction { pay(order); RemoteJob.perform_later(order.id) }
end

example("Delayed Job on the same connection", "safe") { |order| transaction { pay(order); DelayedOrderJob.perform_later(order.id) } }
example("Delayed Job on another connection", "latent order") do |order|
  Delayed::Job.establish_connection(:audit)
  transaction { pay(order); DelayedOrderJob.perform_later(order.id) }
end
example("second database", "latent audit") { Audit.transaction { RecordJob.perform_later(Audit.create!) } }
example("only the inner database writes, later", "early order") do |order|
  Audit.transaction { transaction { OrderJob.perform_later(order.id); work; pay(order) } }
end
example("only the outer database writes, later", "early order") do |order|
  transaction { Audit.transaction { OrderJob.perform_later(order.id); work }; pay(order) }
end
example("both databases write", "early order") do |order|
  Audit.transaction { Audit.create!; transaction { pay(order); OrderJob.perform_later(order.id); work } }
end
example("a commit on the other database", "safe") { |order| transaction { Audit.create!; OrderJob.perform_later(order.id) } }

example("another thread's transaction", "safe") do |order|
  transaction { pay(order); Thread.new { OrderWorker.perform_async(0) }.join }
end
unless ENV["FIBERS"]
  example("an enumerator's fiber", "latent order") do |order|
    transaction { pay(order); Enumerator.new { |each| each << OrderWorker.perform_async(order.id) }.next }
  end
end
example("inside silence", "latent order") do |order|
  Rails.logger.silence do
    transaction { pay(order); OrderWorker.perform_async(order.id) }
    raise "the silence was ended" if Rails.logger.info?
  end
end
example("a fork", "latent order", "safe") do |order|
  transaction do
    pay(order)
    OrderWorker.perform_async(order.id)
    Process.wait(fork { RemoteJob.perform_later(0); exit! })
  end
end
example("lost connection", "undecided", "safe") do |order|
  Order.connection.begin_transaction
  pay(order)
  OrderWorker.perform_async(order.id)
  Order.connection.disconnect!
  Order.connection.reconnect!
  OrderWorker.perform_async(order.id)
end

if postgres?
  sql = ->(text) { Order.connection.execute(text) }
  example("write in a WITH", "early order") do |order|
    transaction do
      sql.("WITH paid AS (UPDATE orders SET status = 'paid' WHERE id = #{order.id} RETURNING id) SELECT * FROM paid")
      OrderJob.perform_later(order.id)
      work
    end
  end
  example("a function that may write", "undecided") do |order|
    sql.("CREATE FUNCTION pay(key bigint) RETURNS void LANGUAGE sql AS $$ UPDATE orders SET status = 'paid' WHERE id = key $$")
    transaction { sql.("SELECT pay(#{order.id})::text"); OrderJob.perform_later(order.id) }
  end
  example("a table in a schema", "latent order") do |order|
    schema = Order.connection.select_value("SELECT current_schema()")
    model = Object.const_set(:TenantOrder, Class.new(ActiveRecord::Base) { self.table_name = "#{schema}.orders" })
    transaction { RecordJob.perform_later(model.create!) }
  end
  example("advisory lock", "safe") { |order| transaction { sql.("SELECT pg_try_advisory_xact_lock(1)"); OrderJob.perform_later(order.id) } }
  example("COMMIT after a rescued error", "phantom order") do |order|
    transaction { pay(order); OrderJob.perform_later(order.id); raises(ActiveRecord::StatementInvalid) { sql.("SELECT 1/0") } }
  end
  example("COMMIT refused", "phantom order") do |order|
    sql.("CREATE TABLE seats (number int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
    raises(ActiveRecord::RecordNotUnique) do
      transaction { pay(order); OrderJob.perform_later(order.id); sql.("INSERT INTO seats VALUES (1), (1)") }
    end
  end
  example("serialization failure", "phantom order") do |order|
    raises(ActiveRecord::SerializationFailure) do
      transaction { pay(order); OrderJob.perform_later(order.id); sql.("DO $$ BEGIN RAISE serialization_failure; END $$") }
    end
  end
  example("COMMIT cut off", "undecided") do |order|
    raises(ActiveRecord::ActiveRecordError) do
      transaction do
        pay(order)
        OrderJob.perform_later(order.id)
        own = Order.connection.select_value("SELECT pg_backend_pid()")
        Thread.new { Order.connection_pool.with_connection { |other| other.execute("SELECT pg_terminate_backend(#{own}, 60000)") } }.join
      end
    end
    Order.connection.reconnect!
  end
  example("a trigger sets updated_at", "cleared order") do |order|
    sql.("CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.updated_at = now(); RETURN NEW; END $$")
    sql.("CREATE TRIGGER stamp BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION stamp()")
    worker = transaction { pay(order); LateReadingJob.perform_later(order.id); start_work.tap { LateReadingJob::STARTED.pop } }
    LateReadingJob.go_on
    worker.join
    sql.("DROP TRIGGER stamp ON orders")
  end
end

if rails?("7.2")
  example("deferred", "safe") { |order| transaction { pay(order); DeferredJob.perform_later(order.id) }; work }
  example("deferred and rolled back") { |order| transaction { pay(order); DeferredJob.perform_later(order.id); undo } }
  example("after_all_transactions_commit", "safe") do |order|
    Audit.transaction { Audit.create!; transaction { pay(order); ActiveRecord.after_all_transactions_commit { OrderWorker.perform_async(order.id) } } }
  end
  example("perform_all_later", "latent order", "latent order", "latent order") do
    transaction { ActiveJob.perform_all_later([OrderJob, OrderJob, RemoteJob].map { |job| job.new(Order.create!.id) }) }
  end
end

{ "SolidQueue" => "queue_schema.rb", "GoodJob" => "create_good_jobs.rb.erb" }.each do |queue, schema|
  next unless Object.const_defined?(queue) && postgres?

  path = Object.const_get(queue)::Engine.root.glob("lib/generators/**/install/**/#{schema}").first
  eval(path.read.sub("<%= migration_version %>", "[7.2]"), TOPLEVEL_BINDING)
  CreateGoodJobs.migrate(:up) if queue == "GoodJob"
  job = Object.const_set("#{queue}OrderJob", Class.new(OrderJob) { self.queue_adapter = queue.underscore.to_sym })
  enqueue = ->(order) { transaction { pay(order); job.perform_later(order.id); ActiveJob.perform_all_later([job.new(order.id)]) } }
  example("#{queue} on the same connection", "safe", "safe", &enqueue)
  if queue == "GoodJob"
    example("GoodJob in bulk", "safe") { |order| transaction { pay(order); GoodJob::Bulk.enqueue { job.perform_later(order.id) } } }
  end
  (queue == "GoodJob" ? GoodJob::BaseRecord : SolidQueue::Record).establish_connection(:primary)
  example("#{queue} on another connection", "latent order", "latent order", &enqueue)
end

if rails?("7.2")
  # It cannot be turned off again, so it comes last. Sidekiq does not hold back a bulk push.
  example("transactional_push!", "latent order", "safe", "safe") do |order|
    # Sidekiq 7.3.2 asks for that gem on any Rails.
    $LOADED_FEATURES << "after_commit_everywhere.rb"
    Object.const_set(:AfterCommitEverywhere, Module.new { def self.after_commit(&block) = AfterCommit.call(&block) })
    Sidekiq.transactional_push!
    worker = Object.const_set(:PatientWorker, Class.new(OrderWorker) { sidekiq_options client_class: Sidekiq::TransactionAwareClient })
    wrapper = ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper
    (defined?(Sidekiq::ActiveJob::Wrapper) ? Sidekiq::ActiveJob::Wrapper : wrapper).sidekiq_options(client_class: Sidekiq::TransactionAwareClient)
    transaction { pay(order); worker.perform_bulk([[order.id]]); worker.perform_async(order.id); OrderJob.perform_later(order.id) }
  end
end
