// A SignalR hub on ASP.NET Core, which also sends every client a tick twice a second.
using System;
using System.Collections.Generic;
using System.Threading;
using System.Threading.Tasks;
using Microsoft.AspNetCore.Builder;
using Microsoft.AspNetCore.SignalR;
using Microsoft.Extensions.DependencyInjection;
using Microsoft.Extensions.Logging;

var builder = WebApplication.CreateSlimBuilder(new WebApplicationOptions { ContentRootPath = AppContext.BaseDirectory });
builder.Logging.SetMinimumLevel(LogLevel.Warning);
builder.Services.AddSignalR();
var app = builder.Build();
app.MapHub<WorkHub>("/hub");
var clients = app.Services.GetRequiredService<IHubContext<WorkHub>>().Clients;
using var ticks = new Timer(_ => clients.All.SendAsync("tick"), null, 500, 500);
app.Run($"http://127.0.0.1:{Environment.GetEnvironmentVariable("PORT")}");

public class WorkHub : Hub
{
    static int Setting(string name) => int.Parse(Environment.GetEnvironmentVariable(name));

    public async Task<string> Work(string id)
    {
        Console.WriteLine($"ran {id}");
        var parts = Array.ConvertAll(id.Split('-'), int.Parse);
        await Task.Delay(parts[1] switch
        {
            0 => 0,
            1 => Setting("LONG_MS"),
            2 => Setting("WORK_MS") + parts[0] * Setting("STAGGER_MS"),
            _ => Setting("WORK_MS"),
        });
        return Environment.GetEnvironmentVariable("NAME");
    }

    public async IAsyncEnumerable<string> WorkInParts(string id)
    {
        var work = Work(id);
        while (await Task.WhenAny(work, Task.Delay(300)) != work) yield return "part";
        yield return await work;
    }
}
