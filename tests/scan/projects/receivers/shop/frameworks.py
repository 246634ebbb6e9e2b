"""Calls that a library makes for the project."""

import importlib

from django import forms
from django.conf import settings
from django.db import transaction
from django.utils.module_loading import import_string
from django.views.generic import CreateView
from import_export import resources
from rest_framework import serializers, viewsets

from shop.models import Label
from shop.tasks import sync


class LabelSerializer(serializers.ModelSerializer):
    def create(self, data):
        label = super().create(data)
        sync.delay(label.pk)  # likely

    def update(self, label, data):
        sync.delay(super().update(label, data).pk)


class Labels(viewsets.ModelViewSet):
    serializer_class = LabelSerializer

    @transaction.atomic
    def perform_create(self, serializer):
        serializer.save()


class LabelForm(forms.ModelForm):
    def save(self):
        sync.delay(super().save().pk)  # likely


class NewLabel(CreateView):
    form_class = LabelForm

    @transaction.atomic
    def form_valid(self, form):
        return super().form_valid(form)


class LabelImport(resources.ModelResource):
    def after_save_instance(self, instance, row):
        sync.delay(instance.pk)  # likely


@transaction.atomic
def chained():
    label = Label.objects.create()
    sync.s(label.pk)()
    (sync.s(label.pk) | sync.s())()  # likely
    importlib.import_module("shop.tasks").sync(label.pk)
    importlib.import_module("shop.tasks").sync.s(label.pk).delay()  # likely


@transaction.atomic
def through_a_librarys_method(pk):
    label = Label.objects.get(pk=pk)
    label.publish_revision()
    sync.delay(label.pk)  # suspect


ON_LABEL = "shop.frameworks.announce"


def announce(label):
    sync.delay(label.pk)  # likely


@transaction.atomic
def through_a_setting():
    import_string(settings.ON_LABEL)(Label.objects.create())


def _wrapped_later():
    sync.delay(Label.objects.create().pk)  # likely


wrapped_later = transaction.atomic(_wrapped_later)


HANDLERS = {}


def handles(event):
    def register(function):
        HANDLERS[event] = function
        return function

    return register


@handles("made")
def when_made(label):
    sync.delay(label.pk)  # likely


@transaction.atomic
def through_a_registry(event):
    HANDLERS[event](Label.objects.create())
