def test_pay(order, client):
    client.post("/orders/1/pay")
