ActiveRecord::Migration.verbose = false
ActiveRecord::Schema.define do
  create_table :orders, force: true do |table|
    table.string :status, null: false, default: "pending"
    table.integer :quantity, null: false, default: 1
    table.timestamps
  end

  create_table :reservations, force: true do |table|
    table.references :order, null: false
    table.integer :quantity, null: false
  end

  create_table :receipts, force: true do |table|
    table.references :order, null: false
  end
end
