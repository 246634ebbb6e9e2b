require "test_helper"

class CheckoutTest < ActionDispatch::IntegrationTest
  include ActiveJob::TestHelper

  test "checkout pays the order and enqueues its receipt" do
    order = Order.create!

    post checkout_order_path(order)

    assert_equal "paid", order.reload.status
    assert_equal 1, enqueued_jobs.count { |job| job[:job] == SendReceiptJob } + SendReceiptWorker.jobs.size
  end
end
