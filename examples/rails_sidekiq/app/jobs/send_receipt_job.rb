class SendReceiptJob < ActiveJob::Base
  def perform(order_id)
    Fulfilment.send_receipt(order_id, job_id)
  end
end
