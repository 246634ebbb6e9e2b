# There is no Gemfile, so that the shop runs on whichever Rails and Sidekiq are installed.
require "logger"
require "rails"
require "active_record/railtie"
require "active_job/railtie"
require "action_controller/railtie"
require "rails/test_unit/railtie"
require "sidekiq"
require "sidekiq/rails"

module Shop
  FIXED = ENV["SHOP_FIXED"] == "1"
  PLAIN_SIDEKIQ = ENV["SHOP_JOBS"] == "sidekiq"

  class Application < Rails::Application
    config.load_defaults 6.1
    config.api_only = true
    config.cache_classes = true
    config.eager_load = Rails.env.production?
    config.secret_key_base = "only-an-example"
    config.log_level = Rails.env.production? ? :info : :debug
    config.active_job.queue_adapter = Rails.env.test? ? :test : :sidekiq
    config.active_record.maintain_test_schema = false
  end
end
