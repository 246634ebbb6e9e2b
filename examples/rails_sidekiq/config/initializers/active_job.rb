# Rails 7.2 and later can hold a job until the commit. The shop is one that has not turned that on.
ActiveSupport.on_load(:active_job) do
  self.enqueue_after_transaction_commit = :never if Rails.version.start_with?("7.2")
end
