# Patches by aliasing, as older monitoring gems do. This file is loaded after the recorder's.
module Tracing
  def self.wrap(owner, name)
    owner.alias_method("untraced_#{name}", name)
    owner.define_method(name) { |*arguments, &block| send("untraced_#{name}", *arguments, &block) }
    owner.send(:ruby2_keywords, name)
  end
end

Tracing.wrap(Sidekiq::Client, :raw_push)
ActiveSupport.on_load(:active_job) { Tracing.wrap(singleton_class, :execute) }
ActiveSupport.on_load(:active_record) do
  Tracing.wrap(ActiveRecord::ConnectionAdapters::TransactionManager, :begin_transaction)
  Tracing.wrap(ActiveRecord::ConnectionAdapters::RealTransaction, :commit)
end
