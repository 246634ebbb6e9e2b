class Checkout
  def initialize(order)
    @order = order
  end

  # The block stands for whatever else a real checkout does before it commits.
  def pay!
    Order.transaction do
      @order.update!(status: "paid")
      reserve_stock
      yield if block_given?
    end
  end

  private

  def reserve_stock
    Reservation.transaction do
      @order.reservations.create!(quantity: @order.quantity)
    end
    # The block above has ended, but it only joined the transaction in `pay!`, which is still open.
    @order.send_receipt_later unless Shop::FIXED
  end
end
