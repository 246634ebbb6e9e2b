class OrdersController < ActionController::API
  def create
    render json: { id: Order.create!.id }
  end

  def checkout
    Checkout.new(Order.find(params[:id])).pay! { Witness.wait_for_job(params[:id]) if params[:slow] }
    head :ok
  end
end
