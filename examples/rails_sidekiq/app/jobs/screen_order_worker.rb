class ScreenOrderWorker
  include Sidekiq::Job

  def perform(order_id)
    Fulfilment.screen(order_id, jid)
  end
end
