"""No route commits: the `transaction` dependency does, once the route has returned."""

from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException
from sqlalchemy.ext.asyncio import AsyncSession

import racekit
from shop import jobs
from shop.database import RequestSession
from shop.models import Order

app = FastAPI()


async def transaction():
    async with RequestSession.begin() as session:
        yield session


Session = Annotated[AsyncSession, Depends(transaction)]
Text = Annotated[str, Body(embed=True)]


async def find_order(order_id: int, session: Session):
    if order := await session.get(Order, order_id):
        return order
    raise HTTPException(404)


FoundOrder = Annotated[Order, Depends(find_order)]


@app.post("/orders", status_code=201)
async def create(email: Text, address: Text, session: Session):
    session.add(order := Order(email=email, address=address))
    await session.flush()
    jobs.reserve_stock.send(order.id)
    return {"id": order.id}


@app.post("/orders/{order_id}/pay")
async def pay(order: FoundOrder):
    order.status = "paid"
    racekit.observe(f"order={order.id}", "status=paid", written=True)
    jobs.send_receipt.send(order.id)
    return {"status": order.status}


@app.post("/orders/{order_id}/address")
async def change_address(order: FoundOrder, address: Text):
    order.address = address
    jobs.print_label.send(order.id)
    return {"address": order.address}


@app.post("/orders/{order_id}/cancel")
async def cancel(order: FoundOrder):
    order.status = "cancelled"
    jobs.send_cancellation.send(order.email, order.id)
    return {"status": order.status}
