class Order < ActiveRecord::Base
  has_many :reservations
  has_one :receipt

  after_create_commit :screen_later
  # The fix: Rails runs this only after the outermost transaction has committed.
  after_update_commit :send_receipt_later, if: -> { Shop::FIXED && saved_change_to_status?(to: "paid") }

  def send_receipt_later
    Shop::PLAIN_SIDEKIQ ? SendReceiptWorker.perform_async(id) : SendReceiptJob.perform_later(id)
  end

  private

  def screen_later
    Shop::PLAIN_SIDEKIQ ? ScreenOrderWorker.perform_async(id) : ScreenOrderJob.perform_later(id)
  end
end
