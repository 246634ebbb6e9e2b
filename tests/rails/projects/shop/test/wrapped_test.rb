# A home-made transactional test, in which the application's transactions never show.
require_relative "../lib/harness"
require "minitest/autorun"

class WrappedTest < Minitest::Test
  def run
    Order.transaction { super; raise ActiveRecord::Rollback }
    Minitest::Result.from(self)
  end

  def test_it = report("wrapped", ["undecided"]) { Checkout.schedule(Order.create!) }
end
