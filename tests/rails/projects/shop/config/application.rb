require "logger"
require "rails"
require "active_record/railtie"
require "active_job/railtie"
require "action_mailer/railtie"
require "sidekiq"
require "sidekiq/api"
require "delayed_job_active_record"
# These two are not in Debian, so their cases run only where they are installed.
%w[solid_queue good_job].each do |queue|
  require queue
rescue LoadError
  next
end

module Shop
  class Application < Rails::Application
    config.load_defaults 6.1
    config.root = File.expand_path("..", __dir__)
    config.cache_classes = true
    config.eager_load = false
    config.secret_key_base = "only-a-test"
    config.log_level = ENV.fetch("LOG_LEVEL", Rails.env.test? ? "debug" : "info")
    config.active_job.queue_adapter = :sidekiq
    config.action_mailer.delivery_method = :test
    config.active_record.verbose_query_logs = true
    config.active_record.maintain_test_schema = false
    config.active_support.isolation_level = :fiber if ENV["FIBERS"] && Rails::VERSION::MAJOR >= 7
  end
end
