# What the jobs do, whichever way they were enqueued.
module Fulfilment
  def self.send_receipt(order_id, job_id)
    order = Order.find(order_id)
    paid = order.status == "paid"
    order.create_receipt! if paid
    Witness.job_ran(job_id, order_id, "receipt", early: !paid)
  end

  def self.screen(order_id, job_id)
    Witness.job_ran(job_id, order_id, "screening", early: Order.find_by(id: order_id).nil?)
  end
end
