# Notes in Redis what each job really saw, apart from the log, so that racekit can be checked.
module Witness
  def self.job_ran(job_id, order_id, task, early:)
    note = JSON.generate(job_id: job_id, order_id: order_id, task: task, early: early)
    Sidekiq.redis do |redis|
      redis.rpush("witness", note)
      redis.rpush("witness:#{task}:#{order_id}", "done")
    end
  end

  # Makes the race certain, by holding the commit until the job has run.
  def self.wait_for_job(order_id)
    return if Shop::FIXED

    Timeout.timeout(60) do
      sleep 0.005 until Sidekiq.redis { |redis| redis.lpop("witness:receipt:#{order_id}") }
    end
  end
end
