from sqlalchemy import ForeignKey
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column


class Base(DeclarativeBase):
    id: Mapped[int] = mapped_column(primary_key=True)


class Order(Base):
    __tablename__ = "orders"
    email: Mapped[str]
    address: Mapped[str]
    status: Mapped[str] = mapped_column(default="pending")


class Reservation(Base):
    __tablename__ = "reservations"
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id), unique=True)


class Receipt(Base):
    __tablename__ = "receipts"
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id), unique=True)


class Label(Base):
    __tablename__ = "labels"
    order_id: Mapped[int] = mapped_column(ForeignKey(Order.id))
    address: Mapped[str]
