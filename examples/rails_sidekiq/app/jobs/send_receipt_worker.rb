class SendReceiptWorker
  include Sidekiq::Job

  def perform(order_id)
    Fulfilment.send_receipt(order_id, jid)
  end
end
