class Reservation < ActiveRecord::Base
  belongs_to :order
end
