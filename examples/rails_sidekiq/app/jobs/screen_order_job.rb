class ScreenOrderJob < ActiveJob::Base
  def perform(order_id)
    Fulfilment.screen(order_id, job_id)
  end
end
